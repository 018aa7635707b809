#include "daemon/supervisor/network/udp_relays.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <cstring>

#include "daemon/supervisor/network/gatekeeper.h"
#include "daemon/supervisor/network/name_server.h"
#include "policy/relay.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kStopHandle = 0;
constexpr size_t kMaxCallers = 4096;
// How many datagrams one socket moves before the others have their turn.
constexpr int kBurst = 32;

// A datagram that finds no room is lost, as on any network.
void Deliver(int inside, const Endpoint& from, std::string_view data) {
  RelayHeader header = {.peer = from};
  std::array<iovec, 2> parts = {
      {{&header, sizeof header}, {const_cast<char*>(data.data()), data.size()}}};
  const msghdr message = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  sendmsg(inside, &message, MSG_DONTWAIT);
}

}  // namespace

struct UdpRelays::Relay {
  std::shared_ptr<UniqueFd> inside;  // Shared with the lookups that will answer on it.
  std::array<UniqueFd, 2> clients;   // For IPv6 and IPv4, each made when first needed.
  HostListeners listeners;
  // Where each peer reached us. When the table fills up, the older one is dropped.
  std::map<Endpoint, Endpoint> callers, older_callers;

  const UniqueFd* ListenerFor(const Endpoint& peer) const {
    for (const auto* table : {&callers, &older_callers}) {
      const auto caller = table->find(peer);
      if (caller == table->end()) continue;
      const auto listener = listeners.sockets().find(caller->second);
      if (listener != listeners.sockets().end()) return &listener->second;
    }
    return nullptr;
  }
};

UdpRelays::UdpRelays(std::shared_ptr<Gatekeeper> gatekeeper, Denied denied)
    : gatekeeper_(std::move(gatekeeper)), denied_(std::move(denied)) {}

UdpRelays::~UdpRelays() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

Result<> UdpRelays::Start() {
  epoll_ = TRY(HostFd(epoll_create1(EPOLL_CLOEXEC)));
  stop_ = TRY(HostFd(eventfd(0, EFD_CLOEXEC)));
  TRY(Watch(kStopHandle, stop_.get()));
  thread_ = std::thread([this] { Run(); });
  return {};
}

Result<> UdpRelays::Watch(uint64_t handle, int socket) {
  epoll_event event = {.events = EPOLLIN, .data = {.u64 = handle}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) != 0 && errno != EEXIST) {
    return Errno{errno};
  }
  return {};
}

Result<> UdpRelays::Open(uint64_t handle, UniqueFd inside) {
  absl::MutexLock lock(&mutex_);
  if (!thread_.joinable()) TRY(Start());
  buffer_.resize(kMaxDatagramBytes);
  TRY(Watch(handle, inside.get()));
  relays_[handle] = std::make_unique<Relay>(Relay{std::make_shared<UniqueFd>(std::move(inside))});
  return {};
}

void UdpRelays::Close(uint64_t handle) {
  absl::MutexLock lock(&mutex_);
  const auto node = relays_.extract(handle);
  if (node) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, node.mapped()->inside->get(), nullptr);
}

Result<> UdpRelays::Expose(uint64_t handle, const InsideSocket& like,
                           const std::vector<Endpoint>& wanted) {
  absl::MutexLock lock(&mutex_);
  const auto found = relays_.find(handle);
  if (found == relays_.end()) return Errno{EBADF};
  HostListeners& listeners = found->second->listeners;
  const Result<> opened = listeners.Open(like, wanted, 0);
  for (const auto& [at, socket] : listeners.sockets()) TRY(Watch(handle, socket.get()));
  return opened;
}

bool UdpRelays::HasCaller(uint64_t handle, const Endpoint& peer) {
  absl::MutexLock lock(&mutex_);
  const auto found = relays_.find(handle);
  return found != relays_.end() && found->second->ListenerFor(peer) != nullptr;
}

void UdpRelays::CutForbidden() {
  absl::MutexLock lock(&mutex_);
  for (auto& [handle, relay] : relays_) relay->listeners.CutForbidden(*gatekeeper_);
}

size_t UdpRelays::size() {
  absl::MutexLock lock(&mutex_);
  return relays_.size();
}

void UdpRelays::Run() {
  for (;;) {
    epoll_event event = {};
    if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    const uint64_t handle = event.data.u64;
    if (handle == kStopHandle) return;
    absl::MutexLock lock(&mutex_);
    const auto found = relays_.find(handle);
    if (found == relays_.end()) continue;
    Relay& relay = *found->second;
    Outbound(handle, relay);
    for (const UniqueFd& client : relay.clients) {
      if (client.valid()) Inbound(relay, client.get(), nullptr);
    }
    for (const auto& [at, socket] : relay.listeners.sockets()) Inbound(relay, socket.get(), &at);
  }
}

void UdpRelays::Outbound(uint64_t handle, Relay& relay) {
  for (int turn = 0; turn < kBurst; ++turn) {
    const ssize_t size = recv(relay.inside->get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (size < 0) return;
    RelayHeader header;
    if (static_cast<size_t>(size) < sizeof header) continue;
    memcpy(&header, buffer_.data(), sizeof header);
    const std::string_view data(&buffer_[sizeof header], static_cast<size_t>(size) - sizeof header);
    if (header.peer == kNameServer) {
      AnswerQuery(
          data, gatekeeper_, [&](std::string_view name) { denied_("resolve", name); },
          [inside = relay.inside](std::string_view answer) {
            Deliver(inside->get(), kNameServer, answer);
          });
      continue;
    }
    const Result<int> socket = SocketFor(handle, relay, header.peer);
    if (!socket.ok()) continue;
    const auto to = InetSockaddr::Of(header.peer, IntOption(*socket, SOL_SOCKET, SO_DOMAIN));
    sendto(*socket, data.data(), data.size(), 0, &to.any, to.size());
  }
}

Result<int> UdpRelays::SocketFor(uint64_t handle, Relay& relay, const Endpoint& to) {
  if (const UniqueFd* listener = relay.ListenerFor(to)) return listener->get();
  if (!gatekeeper_->MayConnect(to)) return Errno{EACCES};
  gatekeeper_->NoteConnect(to);
  UniqueFd& client = relay.clients[to.address.IsV4() ? 1 : 0];
  if (!client.valid()) {
    UniqueFd socket = TRY(HostSocket(to.address.IsV4() ? AF_INET : AF_INET6, SOCK_DGRAM));
    TRY(Watch(handle, socket.get()));
    client = std::move(socket);
  }
  return client.get();
}

void UdpRelays::Inbound(Relay& relay, int socket, const Endpoint* listening_at) {
  for (int turn = 0; turn < kBurst; ++turn) {
    InetSockaddr address = {};
    socklen_t address_size = sizeof address;
    const ssize_t size =
        recvfrom(socket, buffer_.data(), buffer_.size(), 0, &address.any, &address_size);
    if (size < 0) return;
    const Endpoint from = address.endpoint();
    if (listening_at != nullptr) {
      if (relay.callers.size() == kMaxCallers)
        relay.older_callers = std::exchange(relay.callers, {});
      relay.callers[from] = *listening_at;
    } else if (!gatekeeper_->MayConnect(from)) {
      continue;
    }
    Deliver(relay.inside->get(), from, {buffer_.data(), static_cast<size_t>(size)});
  }
}

}  // namespace kvmsbx
