#include "daemon/linux/net/inet_socket.h"

#include <absl/algorithm/container.h>

#include "daemon/linux/task/task.h"
#include "policy/socket_address.h"

namespace kvmsbx {
namespace {

constexpr uint16_t kFirstUnprivilegedPort = 1024;
constexpr size_t kMaxProtocolControlBytes = 1024;
// RFC 2133's sockaddr_in6, which had no scope.
constexpr size_t kShortestV6Address = offsetof(sockaddr_in6, sin6_scope_id);

constexpr SocketOptionName kReadOnlyHostOptions[] = {
    {SOL_SOCKET, SO_ERROR},    {SOL_SOCKET, SO_MEMINFO}, {SOL_TCP, TCP_INFO},
    {SOL_TCP, TCP_CONGESTION}, {SOL_IP, IP_MTU},         {SOL_IP, IP_OPTIONS},
    {SOL_IPV6, IPV6_MTU},      {SOL_IPV6, IPV6_PATHMTU},
};
// A listener's wish to take data with the SYN. Peers cope when it is not granted.
constexpr SocketOptionName kFastOpen = {SOL_TCP, TCP_FASTOPEN};
constexpr SocketOptionName kLinger = {SOL_SOCKET, SO_LINGER};

Result<SocketAddress> AskHost(int (*call)(int, sockaddr*, socklen_t*), int socket) {
  SocketAddress address = {.size = sizeof address.storage};
  TRY(HostResult(call(socket, address.raw(), &address.size)));
  return address;
}

}  // namespace

Result<UniqueFd> NewInsideSocket(int family, int type) {
  return HostFd(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<Endpoint> InetSocket::Parse(const SocketAddress& address) const {
  const bool v4 = family() == AF_INET || (type() == SOCK_DGRAM && address.family() == AF_INET);
  if (address.size < (v4 ? sizeof(sockaddr_in) : kShortestV6Address)) return Errno{EINVAL};
  if (address.family() != (v4 ? AF_INET : AF_INET6)) return Errno{EAFNOSUPPORT};
  InetSockaddr raw;
  memcpy(&raw, &address.storage, sizeof raw);
  return raw.endpoint();
}

SocketAddress InetSocket::Format(const Endpoint& endpoint) const {
  const InetSockaddr raw = InetSockaddr::Of(endpoint, family());
  return SocketAddress::Of({reinterpret_cast<const char*>(&raw), raw.size()});
}

Result<> InetSocket::Bind(Task& task, const SocketAddress& given) {
  SocketAddress address = given;
  // Linux lets old programs leave the family unset when they bind to every address.
  const bool unset = family() == AF_INET && address.family() == AF_UNSPEC;
  if (unset) address.storage.ss_family = AF_INET;
  const Endpoint at = TRY(Parse(address));
  if (address.family() != family()) return Errno{EINVAL};
  if (unset && !at.address.IsUnspecified()) return Errno{EAFNOSUPPORT};
  if (at.port != 0 && at.port < kFirstUnprivilegedPort &&
      !task.credentials().Can(CAP_NET_BIND_SERVICE)) {
    return Errno{EACCES};
  }
  absl::MutexLock lock(&mutex_);
  const Result<> bound = supervisor::Bind(task, Backing(), at);
  if (bound.Is(EPERM)) return Errno{EINVAL};  // It is connected to the outside.
  TRY(bound);
  bound_ = at;
  return {};
}

supervisor::Binding InetSocket::CurrentBinding() const {
  Endpoint at = LocalEndpoint(Backing());
  if (bound_ && at.address.IsUnspecified()) at.address = bound_->address;
  return {at, !bound_ || bound_->port == 0};
}

Result<SocketAddress> InetSocket::LocalAddress() {
  absl::MutexLock lock(&mutex_);
  if (bound_) return Format(CurrentBinding().at);
  return AskHost(getsockname, Backing());
}

Result<SocketAddress> InetSocket::PeerAddress() {
  absl::MutexLock lock(&mutex_);
  return AskHost(getpeername, Backing());
}

Result<std::string> InetSocket::GetOption(SocketOptionName option, size_t room) {
  if (option == kLinger) return Socket::GetOption(option, room);
  if (absl::c_linear_search(kHostSocketOptions, option) ||
      absl::c_linear_search(kReadOnlyHostOptions, option)) {
    absl::MutexLock lock(&mutex_);
    return GetHostOption(Backing(), option, room);
  }
  if (option == kFastOpen && type() == SOCK_STREAM) {
    absl::MutexLock lock(&mutex_);
    return BytesOf(fast_open_queue_);
  }
  const bool own_level = option.level == SOL_IP ||
                         (option.level == SOL_IPV6 && family() == AF_INET6) ||
                         option.level == (type() == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP);
  if (own_level) return Errno{ENOPROTOOPT};
  return Socket::GetOption(option, room);
}

Result<> InetSocket::SetOption(Task& task, SocketOptionName option, std::string_view value) {
  std::string abortive;
  if (option == kLinger) {
    // Any time but zero would make the host's close() block. It sends what is left all the same.
    TRY(Socket::SetOption(task, option, value));
    const linger wanted = *ValueOf<linger>(value);
    value = abortive = BytesOf(linger{wanted.l_linger == 0 ? wanted.l_onoff : 0, 0});
  }
  if (absl::c_linear_search(kHostSocketOptions, option)) {
    absl::MutexLock lock(&mutex_);
    TRY(SetHostOption(Backing(), option, value));
    std::erase_if(options_, [&](const auto& entry) { return entry.first == option; });
    options_.emplace_back(option, value);
    OptionChanged(option, value);
    return {};
  }
  if (option == kFastOpen && type() == SOCK_STREAM) {
    absl::MutexLock lock(&mutex_);
    fast_open_queue_ = TRY(ValueOf<int>(value));
    return {};
  }
  if (option.level != SOL_SOCKET) return Errno{ENOPROTOOPT};
  return Socket::SetOption(task, option, value);
}

void InetSocket::ReplayOptions(int socket) const {
  for (const auto& [option, value] : options_) {
    // Those that it refuses, such as IPV6_V6ONLY, matter only to a socket that is not yet aimed.
    static_cast<void>(SetHostOption(socket, option, value));
  }
}

Result<size_t> InetSocket::ReceiveWithDetails(Incoming& message, size_t done) const {
  std::string& control = message.control.protocol;
  control.resize(std::min(message.control_room, kMaxProtocolControlBytes));
  msghdr header = {.msg_control = control.data(), .msg_controllen = control.size()};
  if (message.from != nullptr) {
    header.msg_name = message.from->raw();
    header.msg_namelen = sizeof message.from->storage;
  }
  const size_t got = TRY(ReceiveFromHost(message.data, done, message.flags, &header));
  if (message.from != nullptr) message.from->size = header.msg_namelen;
  control.resize(header.msg_controllen);
  message.result_flags |= header.msg_flags;
  return got;
}

}  // namespace kvmsbx
