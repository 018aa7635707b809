// UDP. The host socket never leaves the private network: what the guest exchanges with the outside
// goes through a relay of the supervisor, as policy/relay.h describes.
#include <sys/ioctl.h>

#include "daemon/linux/net/inet_socket.h"
#include "policy/relay.h"
#include "policy/socket_address.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxRoutes = 1024;
constexpr int kMaxStraysAtOnce = 1024;
constexpr size_t kMaxPayloadBytes = 65507;

class UdpSocket final : public InetSocket {
 public:
  UdpSocket(int family, int flags, UniqueFd socket)
      : InetSocket(family, SOCK_DGRAM | flags, IPPROTO_UDP, std::move(socket)) {}

  Result<> Bind(Task& task, const SocketAddress& address) override;
  Result<> Connect(Task& task, const SocketAddress& address) override;
  Result<> Shutdown(int how) override;
  Result<SocketAddress> LocalAddress() override;
  Result<SocketAddress> PeerAddress() override;
  void ReviewBinding() override;

 private:
  struct OutsidePeer {
    Endpoint endpoint;
    IpAddress source;
  };

  Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) override;
  Result<size_t> TryReceive(Incoming& message, size_t done) override;
  Result<int> QueueState(unsigned request) override;

  // As supervisor::Route.
  Result<std::optional<IpAddress>> Route(Task& task, const Endpoint& to)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remember(const Endpoint& peer, std::optional<IpAddress> source)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> OpenRelay() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Expose() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Disconnect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<size_t> SendInside(const Outgoing& message) const;
  Result<size_t> SendOutside(const IoBuffer& data, const Endpoint& to)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<size_t> ReceiveInside(Incoming& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<size_t> ReceiveMixed(Incoming& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The outside sender of the next datagram, or nothing if it comes from inside.
  Result<std::optional<Endpoint>> PeekSender() const;

  supervisor::Relay relay_ ABSL_GUARDED_BY(mutex_);
  std::optional<OutsidePeer> outside_peer_ ABSL_GUARDED_BY(mutex_);
  bool has_inside_peer_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_shut_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<Endpoint, std::optional<IpAddress>> routes_ ABSL_GUARDED_BY(mutex_);
};

Result<> UdpSocket::Bind(Task& task, const SocketAddress& address) {
  TRY(InetSocket::Bind(task, address));
  if (!supervisor::HasRules()) return {};
  absl::MutexLock lock(&mutex_);
  const Result<> exposed = Expose();
  if (exposed.ok() || CurrentBinding().ephemeral) return {};
  // The port is taken on the host. No call unbinds a socket.
  UniqueFd fresh = TRY(NewInsideSocket(family(), SOCK_DGRAM));
  ReplayOptions(fresh.get());
  TRY(ReplaceHostFd(std::move(fresh)));
  relay_ = {};
  bound_.reset();
  return exposed;
}

Result<> UdpSocket::Expose() {
  if (!TRY(supervisor::ExposeDatagrams(host_fd(), CurrentBinding(), relay_.lease))) return {};
  if (relay_.lease) return {};
  TRY(OpenRelay());
  return supervisor::ExposeDatagrams(host_fd(), CurrentBinding(), relay_.lease).error();
}

Result<> UdpSocket::OpenRelay() {
  if (relay_.lease) return {};
  const UniqueFd spare = TRY(NewInsideSocket(family(), SOCK_DGRAM));
  relay_ = TRY(supervisor::OpenRelay(host_fd(), spare.get()));
  return {};
}

void UdpSocket::ReviewBinding() {
  absl::MutexLock lock(&mutex_);
  routes_.clear();
  if (bound_) static_cast<void>(Expose());
}

Result<std::optional<IpAddress>> UdpSocket::Route(Task& task, const Endpoint& to) {
  if (to.address.IsLoopback() && to != kNameServer && !supervisor::HasRules()) return std::nullopt;
  if (const auto known = routes_.find(to); known != routes_.end()) return known->second;
  const std::optional<IpAddress> source = TRY(supervisor::Route(task, to, relay_.lease));
  if (source && to.address.IsV4() && IntOption(host_fd(), SOL_IPV6, IPV6_V6ONLY) == 1) {
    return Errno{ENETUNREACH};
  }
  Remember(to, source);
  return source;
}

void UdpSocket::Remember(const Endpoint& peer, std::optional<IpAddress> source) {
  if (routes_.size() == kMaxRoutes) routes_.clear();
  routes_.emplace(peer, source);
}

Result<> UdpSocket::Connect(Task& task, const SocketAddress& address) {
  if (address.size < sizeof(sa_family_t)) return Errno{EINVAL};
  absl::MutexLock lock(&mutex_);
  if (address.family() == AF_UNSPEC) return Disconnect();
  const Endpoint given = TRY(Parse(address));
  const Endpoint to = Destination(given);
  const std::optional<IpAddress> source = TRY(Route(task, to));
  if (!source) {
    TRY(supervisor::Connect(task, host_fd(), given));
    outside_peer_.reset();
    has_inside_peer_ = true;
    return {};
  }
  if (has_inside_peer_) TRY(Disconnect());
  if (const Endpoint local = LocalEndpoint(host_fd()); local.port == 0) {
    TRY(supervisor::Bind(task, host_fd(), local));
  }
  outside_peer_ = {to, *source};
  return {};
}

Result<> UdpSocket::Disconnect() {
  outside_peer_.reset();
  if (!std::exchange(has_inside_peer_, false)) return {};
  // The host takes back a port that it chose, and the relay sends to that port.
  if (CurrentBinding().ephemeral) relay_ = {};
  return supervisor::Disconnect(host_fd());
}

Result<> UdpSocket::Shutdown(int how) {
  absl::MutexLock lock(&mutex_);
  if (how != SHUT_WR) read_shut_ = true;
  // It takes effect even when the host says that the socket is not connected.
  const Result<int> done = HostResult(shutdown(host_fd(), how));
  return outside_peer_ ? Errno::kNone : done.error();
}

Result<SocketAddress> UdpSocket::LocalAddress() {
  absl::MutexLock lock(&mutex_);
  Endpoint at = CurrentBinding().at;
  if (outside_peer_ && at.address.IsUnspecified()) at.address = outside_peer_->source;
  return Format(at);
}

Result<SocketAddress> UdpSocket::PeerAddress() {
  if (absl::MutexLock lock(&mutex_); outside_peer_) return Format(outside_peer_->endpoint);
  return InetSocket::PeerAddress();
}

Result<size_t> UdpSocket::TrySend(Task& task, const Outgoing& message, size_t) {
  if (message.data.size() >= kMaxDatagramBytes) return Errno{EMSGSIZE};
  if (message.flags & MSG_OOB) return Errno{EOPNOTSUPP};
  std::optional<Endpoint> to;
  if (message.to != nullptr) {
    SocketAddress address = *message.to;
    if (address.family() == AF_UNSPEC && family() == AF_INET) address.storage.ss_family = AF_INET;
    to = Destination(TRY(Parse(address)));
    if (to->port == 0) return Errno{EINVAL};
  }
  {
    absl::MutexLock lock(&mutex_);
    if (!to && outside_peer_) to = outside_peer_->endpoint;
    if (to && TRY(Route(task, *to))) return SendOutside(message.data, *to);
    if (message.to == nullptr && outside_peer_) return Errno{EACCES};  // Its rule is gone.
  }
  return SendInside(message);
}

Result<size_t> UdpSocket::SendInside(const Outgoing& message) const {
  const std::string& control = message.control.protocol;
  msghdr header = {.msg_control = const_cast<char*>(control.data()),
                   .msg_controllen = control.size()};
  if (message.to != nullptr) {
    header.msg_name = const_cast<sockaddr_storage*>(&message.to->storage);
    header.msg_namelen = message.to->size;
  }
  return SendToHost(message.data, 0, message.flags, header);
}

Result<size_t> UdpSocket::SendOutside(const IoBuffer& data, const Endpoint& to) {
  const RelayHeader header = {.peer = to};
  std::string datagram = TRY(TakeDatagram(data, kMaxPayloadBytes - sizeof header, sizeof header));
  memcpy(datagram.data(), &header, sizeof header);
  TRY(OpenRelay());
  const InetSockaddr relay = InetSockaddr::Of(relay_.at, family());
  TRY(HostResult(
      sendto(host_fd(), datagram.data(), datagram.size(), MSG_NOSIGNAL, &relay.any, relay.size())));
  return data.size();
}

Result<size_t> UdpSocket::TryReceive(Incoming& message, size_t) {
  absl::MutexLock lock(&mutex_);
  const bool mixed = (relay_.lease || outside_peer_) && !(message.flags & MSG_ERRQUEUE);
  const Result<size_t> got = mixed ? ReceiveMixed(message) : ReceiveInside(message);
  if (got.Is(EAGAIN) && read_shut_ && !nonblocking() && !(message.flags & MSG_DONTWAIT)) return 0;
  return got;
}

Result<size_t> UdpSocket::ReceiveInside(Incoming& message) {
  const size_t got = TRY(ReceiveWithDetails(message, 0));
  if (message.from != nullptr && !(message.flags & MSG_ERRQUEUE) && supervisor::HasRules()) {
    // The answer stays inside too, whatever its port means to the policy.
    if (const Result<Endpoint> from = Parse(*message.from); from.ok()) Remember(*from, {});
  }
  return got;
}

Result<std::optional<Endpoint>> UdpSocket::PeekSender() const {
  RelayHeader header;
  const ssize_t size = TRY(HostResult(recv(host_fd(), &header, sizeof header, MSG_PEEK)));
  if (size != sizeof header || header.mark != RelayHeader::kMark) return std::nullopt;
  return header.peer;
}

Result<size_t> UdpSocket::ReceiveMixed(Incoming& message) {
  std::optional<Endpoint> sender = TRY(PeekSender());
  for (int dropped = 0; outside_peer_ && sender != outside_peer_->endpoint; ++dropped) {
    if (dropped == kMaxStraysAtOnce) return Errno{EAGAIN};
    recv(host_fd(), nullptr, 0, 0);
    sender = TRY(PeekSender());
  }
  if (!sender) return ReceiveInside(message);
  const auto bytes = std::make_unique_for_overwrite<char[]>(kMaxDatagramBytes);
  const ssize_t size =
      TRY(HostResult(recv(host_fd(), bytes.get(), kMaxDatagramBytes, message.flags & MSG_PEEK)));
  if (const auto route = routes_.find(*sender); route != routes_.end() && !route->second) {
    routes_.erase(route);  // The supervisor now knows a way back to this caller.
  }
  if (message.from != nullptr) *message.from = Format(*sender);
  const std::string_view datagram(bytes.get(), static_cast<size_t>(size));
  return DeliverDatagram(datagram.substr(sizeof(RelayHeader)), message);
}

Result<int> UdpSocket::QueueState(unsigned request) {
  absl::MutexLock lock(&mutex_);
  const int value = TRY(Socket::QueueState(request));
  const bool relayed = request == FIONREAD && value > 0 && relay_.lease && TRY(PeekSender());
  return relayed ? value - static_cast<int>(sizeof(RelayHeader)) : value;
}

}  // namespace

Result<std::shared_ptr<Socket>> NewUdpSocket(Task& task, int family, int flags) {
  return Socket::Make<UdpSocket>(task, family, flags, TRY(NewInsideSocket(family, SOCK_DGRAM)));
}

}  // namespace kvmsbx
