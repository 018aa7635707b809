#include "daemon/supervisor/network/outside_network.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "policy/relay.h"
#include "proto/network.pb.h"

namespace kvmsbx {

using internal::NetworkReply;
using internal::NetworkRequest;

struct OutsideNetwork::Exchange {
  Result<InsideSocket> Inside(size_t index = 0) const {
    if (index >= received.size()) return Errno{EBADF};
    return InsideSocket::Check(received[index].get());
  }
  Endpoint endpoint() const { return FromProto(request.endpoint()); }
  Errno Deny(int error) {
    reply.set_denied(true);
    return Errno{error};
  }
  // A copy, as the original may be cut and closed while the reply is on its way.
  Result<> Attach(int fd) {
    attached.push_back(TRY(HostFd(fcntl(fd, F_DUPFD_CLOEXEC, 0))));
    return {};
  }

  NetworkRequest request;
  std::vector<UniqueFd> received;
  NetworkReply reply;
  std::vector<UniqueFd> attached;
};

namespace {

// Without a rule, these stay on the private loopback. Anything else is refused.
bool HasInsideMeaning(const IpAddress& address) {
  return address.IsLoopback() || IsGroupAddress(address);
}

}  // namespace

OutsideNetwork::OutsideNetwork(Channel to_monitor, std::shared_ptr<const Firewall> firewall,
                               Options options)
    : channel_(std::move(to_monitor)),
      options_(std::move(options)),
      gatekeeper_(std::make_shared<Gatekeeper>(std::move(firewall), options_.learn)),
      relays_(gatekeeper_, options_.denied),
      thread_([this] { Serve(); }) {}

OutsideNetwork::~OutsideNetwork() {
  channel_.Shutdown();
  thread_.join();
}

void OutsideNetwork::SetFirewall(std::shared_ptr<const Firewall> firewall) {
  absl::MutexLock lock(&mutex_);
  gatekeeper_->SetFirewall(std::move(firewall));
  std::erase_if(connections_, [](const auto& entry) {
    if (entry.second.allowed()) return false;
    Cut(entry.second.socket.get());
    return true;
  });
  for (auto& [handle, listeners] : listeners_) listeners.CutForbidden(*gatekeeper_);
  relays_.CutForbidden();
}

void OutsideNetwork::Serve() {
  for (;;) {
    Exchange exchange;
    const absl::Status status = channel_.Receive(exchange.request, &exchange.received);
    if (absl::IsResourceExhausted(status)) {
      exchange.reply.set_error(ENFILE);
    } else if (!status.ok()) {
      break;
    } else {
      absl::MutexLock lock(&mutex_);
      exchange.reply.set_error(static_cast<int>(Answer(exchange).error()));
    }
    // Outside the lock, as a close can linger; before the reply, or a port would stay taken.
    exchange.received.clear();
    if (exchange.request.call() == NetworkRequest::RELEASE) continue;
    std::vector<int> fds;
    fds.reserve(exchange.attached.size());
    for (const UniqueFd& fd : exchange.attached) fds.push_back(fd.get());
    if (!channel_.Send(exchange.reply, fds).ok()) break;
  }
  channel_.Shutdown();
}

Result<> OutsideNetwork::Answer(Exchange& exchange) {
  const NetworkRequest& request = exchange.request;
  switch (request.call()) {
    case NetworkRequest::STATUS:
      exchange.reply.set_outside(gatekeeper_->HasRules());
      return {};
    case NetworkRequest::BIND:
      return Bind(exchange);
    case NetworkRequest::LISTEN:
      return TRY(exchange.Inside()).Listen(request.backlog());
    case NetworkRequest::DISCONNECT:
      return TRY(exchange.Inside()).Disconnect();
    case NetworkRequest::CONNECT:
      return Connect(exchange);
    case NetworkRequest::CONNECT_UNIX:
      return ConnectUnix(exchange);
    case NetworkRequest::EXPOSE:
      return Expose(exchange);
    case NetworkRequest::MAY_SERVE:
      exchange.reply.set_outside(gatekeeper_->MayServe(exchange.endpoint()));
      return {};
    case NetworkRequest::ROUTE:
      return Route(exchange);
    case NetworkRequest::OPEN_RELAY:
      return OpenRelay(exchange);
    case NetworkRequest::RELEASE:
      if (const auto node = connections_.extract(request.handle())) {
        exchange.received.push_back(std::move(node.mapped().socket));
      }
      listeners_.erase(request.handle());
      relays_.Close(request.handle());
      return {};
    default:
      return Errno{EINVAL};
  }
}

Result<> OutsideNetwork::Bind(Exchange& exchange) {
  const InsideSocket socket = TRY(exchange.Inside());
  const Endpoint at = exchange.endpoint();
  const Result<> bound = socket.Bind(at);
  if (!bound.Is(EADDRNOTAVAIL)) return bound;
  // The private network has none of the host's addresses; the wildcard stands in for one.
  if (!gatekeeper_->MayServe(at)) return exchange.Deny(EADDRNOTAVAIL);
  return socket.Bind({AnyAddress(at.address.IsV4()), at.port});
}

Result<> OutsideNetwork::Connect(Exchange& exchange) {
  const InsideSocket inside = TRY(exchange.Inside());
  const Endpoint to = Destination(exchange.endpoint());
  // The monitor has asked where datagrams go, and a wrong answer reaches nothing outside.
  if (inside.type() == SOCK_DGRAM) return inside.Connect(exchange.endpoint());
  if (!gatekeeper_->MayConnect(to)) {
    if (!HasInsideMeaning(to.address)) return exchange.Deny(EACCES);
    return inside.Connect(exchange.endpoint());
  }
  if (inside.v6_only() && to.address.IsV4()) return Errno{ENETUNREACH};
  UniqueFd socket = TRY(ConnectOnHost(inside.family(), SOCK_STREAM, to));
  gatekeeper_->NoteConnect(to);
  auto allowed = [this, to, names = gatekeeper_->NamesOf(to.address)] {
    return gatekeeper_->MayConnect(to, names);
  };
  return HandIn({std::move(socket), std::move(allowed)}, exchange);
}

Result<> OutsideNetwork::ConnectUnix(Exchange& exchange) {
  const std::string& path = exchange.request.path();
  const auto source = options_.host_socket ? options_.host_socket(path) : std::nullopt;
  if (!source) return exchange.Deny(ECONNREFUSED);
  UniqueFd socket = TRY(ConnectToHostPath(exchange.request.type(), *source));
  auto allowed = [this, path, source] { return options_.host_socket(path) == source; };
  return HandIn({std::move(socket), std::move(allowed)}, exchange);
}

Result<> OutsideNetwork::HandIn(Connection connection, Exchange& exchange) {
  const uint64_t handle = TRY(NewHandle());
  TRY(exchange.Attach(connection.socket.get()));
  connections_.emplace(handle, std::move(connection));
  exchange.reply.set_handle(handle);
  return {};
}

Result<> OutsideNetwork::Expose(Exchange& exchange) {
  const InsideSocket inside = TRY(exchange.Inside());
  const std::vector<Endpoint> wanted = gatekeeper_->HostEndpoints(
      exchange.endpoint(), inside.v6_only(), exchange.request.ephemeral());
  uint64_t handle = exchange.request.handle();
  exchange.reply.set_outside(!wanted.empty());
  if (inside.type() == SOCK_DGRAM) {
    return handle == 0 ? Result<>() : relays_.Expose(handle, inside, wanted);
  }
  const bool first = !listeners_.contains(handle);
  if (first && wanted.empty()) return {};
  if (first) handle = TRY(NewHandle());
  HostListeners& listeners = listeners_[handle];
  const Result<> opened = listeners.Open(inside, wanted, exchange.request.backlog());
  if (!opened.ok() && first) listeners_.erase(handle);
  TRY(opened);
  exchange.reply.set_handle(handle);
  for (const auto& [at, socket] : listeners.sockets()) TRY(exchange.Attach(socket.get()));
  return {};
}

Result<> OutsideNetwork::Route(Exchange& exchange) {
  const Endpoint to = Destination(exchange.endpoint());
  Endpoint source = {LoopbackAddress(to.address.IsV4())};
  if (to != kNameServer && !relays_.HasCaller(exchange.request.handle(), to)) {
    // getaddrinfo ranks its answers by connecting to them with no port. That sends nothing.
    const bool probe = to.port == 0 && !to.address.IsLoopback();
    const bool allowed =
        probe ? !gatekeeper_->NamesOf(to.address).empty() : gatekeeper_->MayConnect(to);
    if (!allowed && HasInsideMeaning(to.address)) return {};
    if (!allowed) return probe ? Errno{ENETUNREACH} : exchange.Deny(EACCES);
    const int family = to.address.IsV4() ? AF_INET : AF_INET6;
    source = LocalEndpoint(TRY(ConnectOnHost(family, SOCK_DGRAM, to)).get());
  }
  exchange.reply.set_outside(true);
  ToProto(source, *exchange.reply.mutable_endpoint());
  return {};
}

Result<> OutsideNetwork::OpenRelay(Exchange& exchange) {
  const InsideSocket guest = TRY(exchange.Inside(0));
  const InsideSocket relay = TRY(exchange.Inside(1));
  if (guest.type() != SOCK_DGRAM || relay.type() != SOCK_DGRAM) return Errno{EINVAL};
  if (guest.local().port == 0) TRY(guest.Bind(guest.local()));
  Endpoint target = Destination(guest.local());
  if (!target.address.IsLoopback()) return Errno{EINVAL};
  TRY(relay.Connect(target));
  const uint64_t handle = TRY(NewHandle());
  ToProto(relay.local(), *exchange.reply.mutable_endpoint());
  TRY(relays_.Open(handle, std::move(exchange.received[1])));
  exchange.reply.set_handle(handle);
  return {};
}

Result<uint64_t> OutsideNetwork::NewHandle() {
  // Leaves descriptors for the supervisor's other work. A relay takes up to three.
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const size_t held = connections_.size() + 2 * listeners_.size() + 3 * relays_.size();
  if (held >= files.rlim_cur / 4 * 3) return Errno{ENOBUFS};
  return ++last_handle_;
}

}  // namespace kvmsbx
