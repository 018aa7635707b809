#include "daemon/supervisor/network/host_socket.h"

#include <absl/algorithm/container.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "daemon/supervisor/network/gatekeeper.h"

namespace kvmsbx {
namespace {

Result<uint64_t> NamespaceOf(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  TRY(HostResult(getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size)));
  return cookie;
}

// Checks the family, since an address that was cut down to four bytes is not the one allowed.
Result<> Aim(int (*call)(int, const sockaddr*, socklen_t), int socket, const Endpoint& endpoint) {
  const int family = IntOption(socket, SOL_SOCKET, SO_DOMAIN);
  if (family == AF_INET && !endpoint.address.IsV4()) return Errno{EAFNOSUPPORT};
  const InetSockaddr address = InetSockaddr::Of(endpoint, family);
  TRY(HostResult(call(socket, &address.any, address.size())));
  return {};
}

Result<> Unaim(int socket) {
  const sockaddr nowhere = {.sa_family = AF_UNSPEC};
  TRY(HostResult(connect(socket, &nowhere, sizeof nowhere)));
  return {};
}

Result<> SetFlag(int socket, int level, int name, bool on) {
  const int value = on ? 1 : 0;
  TRY(HostResult(setsockopt(socket, level, name, &value, sizeof value)));
  return {};
}

Result<UniqueFd> BindOnHost(const InsideSocket& like, const Endpoint& at) {
  UniqueFd socket = TRY(HostSocket(like.family(), like.type()));
  // For TCP it only lets a restarted server past TIME_WAIT. For UDP it would share the port.
  TRY(SetFlag(socket.get(), SOL_SOCKET, SO_REUSEADDR, like.type() == SOCK_STREAM));
  TRY(SetFlag(socket.get(), SOL_SOCKET, SO_REUSEPORT, like.shares_port()));
  if (like.family() == AF_INET6) TRY(SetFlag(socket.get(), SOL_IPV6, IPV6_V6ONLY, like.v6_only()));
  TRY(Aim(bind, socket.get(), at));
  return socket;
}

}  // namespace

Result<InsideSocket> InsideSocket::Check(int fd) {
  const InsideSocket socket(fd);
  const int protocol = IntOption(fd, SOL_SOCKET, SO_PROTOCOL);
  if (socket.family() != AF_INET && socket.family() != AF_INET6) return Errno{EPERM};
  if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) return Errno{EPERM};
  static const uint64_t own = [] {
    const UniqueFd probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    return NamespaceOf(probe.get()).value_or(0);
  }();
  if (own == 0 || TRY(NamespaceOf(fd)) == own) return Errno{EPERM};
  return socket;
}

Result<> InsideSocket::Bind(const Endpoint& at) const { return Aim(bind, fd_, at); }

Result<> InsideSocket::Listen(int backlog) const {
  TRY(HostResult(listen(fd_, backlog)));
  return {};
}

Result<> InsideSocket::Connect(const Endpoint& to) const { return Aim(connect, fd_, to); }

Result<> InsideSocket::Disconnect() const { return Unaim(fd_); }

Result<UniqueFd> HostSocket(int family, int type) {
  return HostFd(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<UniqueFd> ConnectOnHost(int family, int type, const Endpoint& to) {
  UniqueFd socket = TRY(HostSocket(family, type));
  if (family == AF_INET6) TRY(SetFlag(socket.get(), SOL_IPV6, IPV6_V6ONLY, false));
  const Result<> started = Aim(connect, socket.get(), to);
  if (!started.Is(EINPROGRESS)) TRY(started);
  return socket;
}

Result<UniqueFd> ConnectToHostPath(int type, const std::string& path) {
  // A datagram socket could send to any path.
  if (type != SOCK_STREAM && type != SOCK_SEQPACKET) return Errno{EPROTOTYPE};
  open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  const UniqueFd node = TRY(HostFd(syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
  sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", node.get());
  UniqueFd socket = TRY(HostSocket(AF_UNIX, type));
  TRY(HostResult(connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address)));
  return socket;
}

void Cut(int socket) {
  if (!Unaim(socket).ok()) shutdown(socket, SHUT_RDWR);
}

template <typename Predicate>
void HostListeners::CutIf(Predicate unwanted) {
  std::erase_if(sockets_, [&](const auto& entry) {
    if (!unwanted(entry.first)) return false;
    Cut(entry.second.get());
    return true;
  });
}

Result<> HostListeners::Open(const InsideSocket& like, const std::vector<Endpoint>& wanted,
                             int backlog) {
  CutIf([&](const Endpoint& at) { return !absl::c_linear_search(wanted, at); });
  for (const Endpoint& at : wanted) {
    const auto old = sockets_.find(at);
    UniqueFd fresh;
    if (old == sockets_.end()) fresh = TRY(BindOnHost(like, at));
    if (like.type() == SOCK_STREAM) {
      TRY(HostResult(listen(fresh.valid() ? fresh.get() : old->second.get(), backlog)));
    }
    if (fresh.valid()) sockets_.emplace(at, std::move(fresh));
  }
  return {};
}

void HostListeners::CutForbidden(const Gatekeeper& gatekeeper) {
  CutIf([&](const Endpoint& at) { return !gatekeeper.MayServe(at); });
}

}  // namespace kvmsbx
