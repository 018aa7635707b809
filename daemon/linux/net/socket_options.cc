// The SOL_SOCKET options, for the sockets and names that do not pass them to a host socket.
#include <absl/algorithm/container.h>

#include <algorithm>

#include "daemon/linux/net/interfaces.h"
#include "daemon/linux/net/socket.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// On or off. Most mean nothing to the sockets that get here, on Linux too.
constexpr int kFlags[] = {SO_BROADCAST, SO_DEBUG,     SO_DONTROUTE, SO_KEEPALIVE,
                          SO_NO_CHECK,  SO_OOBINLINE, SO_PASSCRED,  SO_PASSSEC,
                          SO_REUSEADDR, SO_REUSEPORT, SO_TIMESTAMP, SO_TIMESTAMPNS};
constexpr int kSmallestSendBuffer = 4608;
constexpr int kSmallestReceiveBuffer = 2304;

// Empty for an option that is not kept.
std::string DefaultOf(int name) {
  switch (name) {
    case SO_SNDBUF:
    case SO_RCVBUF:
      return BytesOf(Socket::kDefaultBufferBytes);
    case SO_SNDLOWAT:
    case SO_RCVLOWAT:
      return BytesOf(1);
    case SO_LINGER:
      return BytesOf(linger{});
    case SO_ERROR:
    case SO_MARK:
    case SO_PRIORITY:
      return BytesOf(0);
    case SO_PEERCRED:
      return BytesOf(ucred{0, ~uid_t{0}, ~gid_t{0}});
    default:
      return absl::c_linear_search(kFlags, name) ? BytesOf(0) : "";
  }
}

Result<Nanos> ParseTimeout(std::string_view value) {
  const auto time = TRY(ValueOf<timeval>(value));
  if (time.tv_usec < 0 || time.tv_usec >= kSecond / kMicrosecond) return Errno{EDOM};
  if (time.tv_sec < 0) return 0;
  const Nanos timeout = TRY(ToNanos(time));
  return timeout == 0 ? kForever : timeout;
}

std::string TimeoutBytes(Nanos timeout) {
  return BytesOf(ToTimeval(timeout == kForever ? 0 : timeout));
}

}  // namespace

Result<std::string> GetHostOption(int socket, SocketOptionName option, size_t room) {
  std::string value(room, '\0');
  auto size = static_cast<socklen_t>(room);
  TRY(HostResult(getsockopt(socket, option.level, option.name, value.data(), &size)));
  value.resize(size);
  return value;
}

Result<> SetHostOption(int socket, SocketOptionName option, std::string_view value) {
  TRY(HostResult(setsockopt(socket, option.level, option.name, value.data(),
                            static_cast<socklen_t>(value.size()))));
  return {};
}

Result<std::string> Socket::GetOption(SocketOptionName option, size_t) {
  if (option.level != SOL_SOCKET) return Errno{EOPNOTSUPP};
  switch (option.name) {
    case SO_TYPE:
      return BytesOf(type_);
    case SO_DOMAIN:
      return BytesOf(family_);
    case SO_PROTOCOL:
      return BytesOf(protocol_);
    case SO_ACCEPTCONN:
      return BytesOf(listening() ? 1 : 0);
    case SO_COOKIE:
      return BytesOf(uint64_t{inode_});
    case SO_RCVTIMEO_OLD:
    case SO_RCVTIMEO_NEW:
      return TimeoutBytes(receive_timeout_);
    case SO_SNDTIMEO_OLD:
    case SO_SNDTIMEO_NEW:
      return TimeoutBytes(send_timeout_);
    default:
      break;
  }
  absl::MutexLock lock(&kept_mutex_);
  if (const auto kept = kept_.find(option.name); kept != kept_.end()) return kept->second;
  std::string value = DefaultOf(option.name);
  if (value.empty() && option.name != SO_BINDTODEVICE) return Errno{ENOPROTOOPT};
  return value;
}

Result<> Socket::SetOption(Task& task, SocketOptionName option, std::string_view value) {
  if (option.level != SOL_SOCKET) return Errno{EOPNOTSUPP};
  const int name = option.name;
  if (name == SO_BINDTODEVICE) {
    const std::string device(value.substr(0, value.find('\0')));
    if (!device.empty() && device != kLoopbackName) return Errno{ENODEV};
    Keep(name, device.empty() ? device : device + '\0');
    return {};
  }
  const int number = TRY(ValueOf<int>(value));
  const bool privileged = task.credentials().Can(CAP_NET_ADMIN);
  switch (name) {
    case SO_RCVTIMEO_OLD:
    case SO_RCVTIMEO_NEW:
      receive_timeout_ = TRY(ParseTimeout(value));
      return {};
    case SO_SNDTIMEO_OLD:
    case SO_SNDTIMEO_NEW:
      send_timeout_ = TRY(ParseTimeout(value));
      return {};
    case SO_SNDBUFFORCE:
    case SO_RCVBUFFORCE:
      if (!privileged) return Errno{EPERM};
      return SetOption(task, {SOL_SOCKET, name == SO_SNDBUFFORCE ? SO_SNDBUF : SO_RCVBUF}, value);
    case SO_SNDBUF:
    case SO_RCVBUF: {
      const int wanted = number < 0 ? kDefaultBufferBytes : std::min(number, kDefaultBufferBytes);
      const int least = name == SO_SNDBUF ? kSmallestSendBuffer : kSmallestReceiveBuffer;
      Keep(name, BytesOf(std::max(2 * wanted, least)));
      return {};
    }
    case SO_LINGER:
      Keep(name, BytesOf(TRY(ValueOf<linger>(value))));
      return {};
    case SO_MARK:
      if (!privileged) return Errno{EPERM};
      [[fallthrough]];
    case SO_PRIORITY:
    case SO_RCVLOWAT:
      Keep(name, BytesOf(number));
      return {};
    default:
      if (!absl::c_linear_search(kFlags, name)) return Errno{ENOPROTOOPT};
      if (name == SO_DEBUG && number != 0 && !privileged) return Errno{EACCES};
      Keep(name, BytesOf(number != 0 ? 1 : 0));
      return {};
  }
}

void Socket::Keep(int name, std::string value) {
  absl::MutexLock lock(&kept_mutex_);
  kept_[name] = std::move(value);
}

int Socket::KeptInt(int name) const {
  absl::MutexLock lock(&kept_mutex_);
  const auto kept = kept_.find(name);
  return ValueOf<int>(kept == kept_.end() ? DefaultOf(name) : kept->second).value_or(0);
}

void Socket::InheritOptions(const Socket& listener) {
  receive_timeout_ = listener.receive_timeout_.load();
  send_timeout_ = listener.send_timeout_.load();
  absl::MutexLock theirs(&listener.kept_mutex_);
  absl::MutexLock ours(&kept_mutex_);
  kept_ = listener.kept_;
}

}  // namespace kvmsbx
