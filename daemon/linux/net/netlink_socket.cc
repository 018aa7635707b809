#include "daemon/linux/net/netlink_socket.h"

// Before the kernel's headers, which then leave out what it has defined.
#include "daemon/linux/net/interfaces.h"
//
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <deque>

#include "daemon/linux/net/readiness.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxQueuedReplies = 256;
constexpr size_t kMaxRequestBytes = 32768;
// The low two bits of a message's type say whether it adds, deletes, gets or sets.
constexpr int kVerbMask = 3;

std::string Attribute(unsigned short type, std::string_view value) {
  std::string bytes = BytesOf(rtattr{static_cast<unsigned short>(RTA_LENGTH(value.size())), type});
  bytes.append(value).resize(RTA_SPACE(value.size()));
  return bytes;
}

std::string LoopbackName() { return std::string(kLoopbackName) + '\0'; }

std::string DescribeLink() {
  const std::string no_address(IFHWADDRLEN, '\0');
  return BytesOf(ifinfomsg{.ifi_type = ARPHRD_LOOPBACK,
                           .ifi_index = kLoopbackIndex,
                           .ifi_flags = kLoopbackFlags | IFF_LOWER_UP}) +
         Attribute(IFLA_IFNAME, LoopbackName()) +
         Attribute(IFLA_TXQLEN, BytesOf(kLoopbackQueueLength)) +
         Attribute(IFLA_OPERSTATE, BytesOf(uint8_t{IF_OPER_UNKNOWN})) +
         Attribute(IFLA_MTU, BytesOf(kLoopbackMtu)) + Attribute(IFLA_ADDRESS, no_address) +
         Attribute(IFLA_BROADCAST, no_address);
}

std::string DescribeAddress(const InterfaceAddress& entry) {
  const bool v4 = entry.address.IsV4();
  const auto& bytes = entry.address.bytes;
  const std::string address(bytes.end() - (v4 ? sizeof(in_addr) : sizeof(in6_addr)), bytes.end());
  const ifaddrmsg header = {static_cast<uint8_t>(v4 ? AF_INET : AF_INET6), entry.prefix_bits,
                            IFA_F_PERMANENT, RT_SCOPE_HOST, kLoopbackIndex};
  return BytesOf(header) + Attribute(IFA_ADDRESS, address) +
         (v4 ? Attribute(IFA_LOCAL, address) + Attribute(IFA_LABEL, LoopbackName()) : "");
}

// Whether a request for one link, by index or by name, means the loopback.
bool NamesLoopback(std::string_view body) {
  const int index = ValueOf<ifinfomsg>(body).value_or({}).ifi_index;
  if (index != 0) return index == kLoopbackIndex;
  return body.find(Attribute(IFLA_IFNAME, LoopbackName())) != std::string_view::npos;
}

class NetlinkSocket final : public Socket {
 public:
  NetlinkSocket(int type, HostPair pair)
      : Socket(AF_NETLINK, type, NETLINK_ROUTE, std::move(pair.near)),
        readiness_(host_fd(), std::move(pair.far)) {}

  Result<> Bind(Task& task, const SocketAddress& address) override;
  Result<> Connect(Task& task, const SocketAddress& address) override;
  Result<> Shutdown(int) override { return Errno{EOPNOTSUPP}; }
  Result<SocketAddress> LocalAddress() override;
  Result<SocketAddress> PeerAddress() override { return KernelAddress(); }
  Result<> SetOption(Task& task, SocketOptionName option, std::string_view value) override;

  void Post(std::string datagram) {
    absl::MutexLock lock(&mutex_);
    if (replies_.size() >= kMaxQueuedReplies) return;
    replies_.push_back(std::move(datagram));
    readiness_.SetReadable(true);
  }

 private:
  static SocketAddress KernelAddress() {
    return SocketAddress::Of(BytesOf(sockaddr_nl{AF_NETLINK}));
  }
  static Result<sockaddr_nl> Parse(const SocketAddress& address);

  Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) override;
  Result<size_t> TryReceive(Incoming& message, size_t done) override;
  Result<int> QueueState(unsigned) override { return Errno{ENOTTY}; }

  void Autobind(const Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Answer(const nlmsghdr& request, std::string_view body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Reply(const nlmsghdr& request, uint16_t type, uint16_t flags, const std::string& body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  Readiness readiness_ ABSL_GUARDED_BY(mutex_);
  sockaddr_nl local_ ABSL_GUARDED_BY(mutex_) = {AF_NETLINK};
  std::deque<std::string> replies_ ABSL_GUARDED_BY(mutex_);
};

Result<sockaddr_nl> NetlinkSocket::Parse(const SocketAddress& address) {
  if (address.family() != AF_NETLINK) return Errno{EINVAL};
  return ValueOf<sockaddr_nl>(address.bytes());
}

// Sockets cannot write to each other, so their ids need not differ.
void NetlinkSocket::Autobind(const Task& task) {
  if (local_.nl_pid == 0) local_.nl_pid = static_cast<uint32_t>(task.pid());
}

Result<> NetlinkSocket::Bind(Task& task, const SocketAddress& address) {
  const sockaddr_nl wanted = TRY(Parse(address));
  absl::MutexLock lock(&mutex_);
  if (local_.nl_pid != 0 && local_.nl_pid != wanted.nl_pid) return Errno{EINVAL};
  local_ = wanted;  // Its groups hear nothing, since nothing changes.
  Autobind(task);
  return {};
}

Result<> NetlinkSocket::Connect(Task& task, const SocketAddress& address) {
  if (address.family() == AF_UNSPEC) return {};
  if (TRY(Parse(address)).nl_pid != 0) return Errno{EPERM};
  absl::MutexLock lock(&mutex_);
  Autobind(task);
  return {};
}

Result<SocketAddress> NetlinkSocket::LocalAddress() {
  absl::MutexLock lock(&mutex_);
  return SocketAddress::Of(BytesOf(local_));
}

Result<> NetlinkSocket::SetOption(Task& task, SocketOptionName option, std::string_view value) {
  if (option.level == SOL_SOCKET) return Socket::SetOption(task, option, value);
  const bool membership =
      option.name == NETLINK_ADD_MEMBERSHIP || option.name == NETLINK_DROP_MEMBERSHIP;
  if (option.level != SOL_NETLINK || !membership) return Errno{ENOPROTOOPT};
  return {};
}

Result<size_t> NetlinkSocket::TrySend(Task& task, const Outgoing& message, size_t) {
  if (message.flags & MSG_OOB) return Errno{EOPNOTSUPP};
  if (message.to != nullptr && TRY(Parse(*message.to)).nl_pid != 0) return Errno{EPERM};
  const std::string bytes = TRY(TakeDatagram(message.data, kMaxRequestBytes));
  absl::MutexLock lock(&mutex_);
  Autobind(task);
  for (std::string_view rest = bytes; rest.size() >= sizeof(nlmsghdr);) {
    if (replies_.size() >= kMaxQueuedReplies) return Errno{ENOBUFS};
    const auto request = TRY(ValueOf<nlmsghdr>(rest));
    if (request.nlmsg_len < sizeof request || request.nlmsg_len > rest.size()) break;
    const Result<> answered =
        Answer(request, rest.substr(sizeof request, request.nlmsg_len - sizeof request));
    const bool dump = (request.nlmsg_flags & NLM_F_DUMP) != 0;
    if (!answered.ok() || (!dump && (request.nlmsg_flags & NLM_F_ACK))) {
      Reply(request, NLMSG_ERROR, NLM_F_CAPPED,
            BytesOf(nlmsgerr{-static_cast<int>(answered.error()), request}));
    }
    rest.remove_prefix(std::min<size_t>(NLMSG_ALIGN(request.nlmsg_len), rest.size()));
  }
  return bytes.size();
}

Result<> NetlinkSocket::Answer(const nlmsghdr& request, std::string_view body) {
  if (!(request.nlmsg_flags & NLM_F_REQUEST) || request.nlmsg_type < RTM_BASE) return {};
  if (request.nlmsg_type > RTM_MAX) return Errno{EOPNOTSUPP};
  if ((request.nlmsg_type & kVerbMask) != (RTM_GETLINK & kVerbMask)) return Errno{EPERM};
  if (!(request.nlmsg_flags & NLM_F_DUMP)) {
    if (request.nlmsg_type != RTM_GETLINK) return Errno{EOPNOTSUPP};
    if (!NamesLoopback(body)) return Errno{ENODEV};
    Reply(request, RTM_NEWLINK, 0, DescribeLink());
    return {};
  }
  if (request.nlmsg_type == RTM_GETLINK) Reply(request, RTM_NEWLINK, NLM_F_MULTI, DescribeLink());
  if (request.nlmsg_type == RTM_GETADDR) {
    const int family = body.empty() ? AF_UNSPEC : body[0];
    for (const InterfaceAddress& entry : InterfaceAddresses()) {
      if (family == (entry.address.IsV4() ? AF_INET6 : AF_INET)) continue;
      Reply(request, RTM_NEWADDR, NLM_F_MULTI, DescribeAddress(entry));
    }
  }
  // There are no routes, neighbours or rules to list.
  Reply(request, NLMSG_DONE, NLM_F_MULTI, BytesOf(0));
  return {};
}

void NetlinkSocket::Reply(const nlmsghdr& request, uint16_t type, uint16_t flags,
                          const std::string& body) {
  const auto size = static_cast<uint32_t>(NLMSG_LENGTH(body.size()));
  replies_.push_back(BytesOf(nlmsghdr{size, type, flags, request.nlmsg_seq, local_.nl_pid}) + body);
  readiness_.SetReadable(true);
}

Result<size_t> NetlinkSocket::TryReceive(Incoming& message, size_t) {
  if (message.flags & MSG_OOB) return Errno{EOPNOTSUPP};
  absl::MutexLock lock(&mutex_);
  if (replies_.empty()) return Errno{EAGAIN};
  if (message.from != nullptr) *message.from = KernelAddress();
  const Result<size_t> got = DeliverDatagram(replies_.front(), message);
  if (!(message.flags & MSG_PEEK)) replies_.pop_front();
  if (replies_.empty()) readiness_.SetReadable(false);
  return got;
}

}  // namespace

Result<std::shared_ptr<Socket>> NewNetlinkSocket(Task& task, int type) {
  return Socket::Make<NetlinkSocket>(task, type, TRY(HostPair::Create(SOCK_STREAM)));
}

void PostToNetlink(Socket& socket, std::string datagram) {
  static_cast<NetlinkSocket&>(socket).Post(std::move(datagram));
}

}  // namespace kvmsbx
