#include <climits>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/net/control_messages.h"
#include "daemon/linux/net/inet_socket.h"
#include "daemon/linux/net/netlink_socket.h"
#include "daemon/linux/net/unix_socket.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr int kTypeFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr size_t kMaxOptionBytes = 512;
constexpr int kNetlinkRoute = 0;

// struct msghdr and struct mmsghdr.
struct MessageHeader {
  GuestAddr name;
  int name_size;
  GuestPtr<GuestRange> iovecs;
  size_t iovec_count;
  GuestRange control;
  int flags;
};
struct BatchEntry {
  MessageHeader header;
  unsigned size;
};
static_assert(sizeof(MessageHeader) == sizeof(msghdr) && sizeof(BatchEntry) == sizeof(mmsghdr));

Result<std::shared_ptr<Socket>> GetSocket(Task& task, int fd) {
  return task.files().GetAs<Socket>(fd, ENOTSOCK);
}

Result<SocketAddress> ReadAddress(Task& task, GuestAddr from, int size) {
  SocketAddress address = {.size = static_cast<socklen_t>(size)};
  if (address.size > sizeof address.storage) return Errno{EINVAL};
  TRY(task.memory().ReadBytes(from, &address.storage, address.size));
  return address;
}

Result<> WriteAddress(Task& task, const SocketAddress& address, GuestAddr to, GuestPtr<int> size) {
  const int room = TRY(task.memory().Read(size));
  if (room < 0) return Errno{EINVAL};
  TRY(task.memory().WriteBytes(to, &address.storage,
                               std::min(static_cast<socklen_t>(room), address.size)));
  return task.memory().Write(size, static_cast<int>(address.size));
}

// The type without its flags.
Result<int> CheckKind(int family, int type, int protocol) {
  int kind = type & ~kTypeFlags;
  if (kind < 0 || kind > SOCK_PACKET) return Errno{EINVAL};
  switch (family) {
    case AF_UNIX:
      if (protocol != 0 && protocol != PF_UNIX) return Errno{EPROTONOSUPPORT};
      if (kind == SOCK_RAW) kind = SOCK_DGRAM;
      if (kind == SOCK_STREAM || kind == SOCK_DGRAM || kind == SOCK_SEQPACKET) return kind;
      return Errno{ESOCKTNOSUPPORT};
    case AF_INET:
    case AF_INET6:
      if (protocol < 0 || protocol >= IPPROTO_MAX) return Errno{EINVAL};
      if (kind == SOCK_RAW) return Errno{protocol == 0 ? EPROTONOSUPPORT : EPERM};
      if (kind != SOCK_STREAM && kind != SOCK_DGRAM) return Errno{ESOCKTNOSUPPORT};
      if (protocol == 0 || protocol == (kind == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP)) {
        return kind;
      }
      return Errno{EPROTONOSUPPORT};
    case AF_NETLINK:
      if (kind != SOCK_RAW && kind != SOCK_DGRAM) return Errno{ESOCKTNOSUPPORT};
      if (protocol != kNetlinkRoute) return Errno{EPROTONOSUPPORT};
      return kind;
    case AF_PACKET:
      return Errno{EPERM};
    default:
      return Errno{EAFNOSUPPORT};
  }
}

Result<std::shared_ptr<Socket>> NewSocket(Task& task, int family, int kind, int flags) {
  if (family == AF_NETLINK) return NewNetlinkSocket(task, kind | flags);
  if (family == AF_UNIX) {
    return (kind == SOCK_DGRAM ? NewUnixDatagramSocket : NewUnixConnection)(task, kind | flags);
  }
  return (kind == SOCK_DGRAM ? NewUdpSocket : NewTcpSocket)(task, family, flags);
}

Result<int> CreateSocket(Task& task, int family, int type, int protocol) {
  const int kind = TRY(CheckKind(family, type, protocol));
  return task.files().Add(task, TRY(NewSocket(task, family, kind, type & SOCK_NONBLOCK)),
                          (type & SOCK_CLOEXEC) != 0);
}

Result<> CreatePair(Task& task, int family, int type, int protocol,
                    GuestPtr<std::array<int, 2>> out) {
  FdTable::Reservation first = TRY(task.files().Reserve(task));
  FdTable::Reservation second = TRY(task.files().Reserve(task));
  TRY(task.memory().Write(out, {first.fd(), second.fd()}));
  const int kind = TRY(CheckKind(family, type, protocol));
  if (family != AF_UNIX) return Errno{EOPNOTSUPP};
  const auto create = kind == SOCK_DGRAM ? NewUnixDatagramPair : NewUnixConnectionPair;
  const SocketPair pair = TRY(create(task, kind | (type & SOCK_NONBLOCK)));
  first.Install(pair[0], (type & SOCK_CLOEXEC) != 0);
  second.Install(pair[1], (type & SOCK_CLOEXEC) != 0);
  return {};
}

Result<> Bind(Task& task, int fd, GuestAddr address, int size) {
  const auto socket = TRY(GetSocket(task, fd));
  return socket->Bind(task, TRY(ReadAddress(task, address, size)));
}

Result<> Connect(Task& task, int fd, GuestAddr address, int size) {
  const auto socket = TRY(GetSocket(task, fd));
  return socket->Connect(task, TRY(ReadAddress(task, address, size)));
}

Result<> Listen(Task& task, int fd, int backlog) {
  return TRY(GetSocket(task, fd))->Listen(task, backlog);
}

Result<int> Accept4(Task& task, int fd, GuestAddr address, GuestPtr<int> size, int flags) {
  const auto listener = TRY(GetSocket(task, fd));
  if (flags & ~kTypeFlags) return Errno{EINVAL};
  FdTable::Reservation slot = TRY(task.files().Reserve(task));
  SocketAddress peer;
  std::shared_ptr<Socket> socket = TRY(listener->Accept(task, peer));
  if (address != 0) TRY(WriteAddress(task, peer, address, size));
  if (flags & SOCK_NONBLOCK) TRY(socket->SetFlags(socket->flags() | O_NONBLOCK));
  return slot.Install(std::move(socket), (flags & SOCK_CLOEXEC) != 0);
}

Result<int> Accept(Task& task, int fd, GuestAddr address, GuestPtr<int> size) {
  return Accept4(task, fd, address, size, 0);
}

Result<> Shutdown(Task& task, int fd, int how) {
  const auto socket = TRY(GetSocket(task, fd));
  if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) return Errno{EINVAL};
  return socket->Shutdown(how);
}

Result<> GetSockName(Task& task, int fd, GuestAddr address, GuestPtr<int> size) {
  const auto socket = TRY(GetSocket(task, fd));
  return WriteAddress(task, TRY(socket->LocalAddress()), address, size);
}

Result<> GetPeerName(Task& task, int fd, GuestAddr address, GuestPtr<int> size) {
  const auto socket = TRY(GetSocket(task, fd));
  return WriteAddress(task, TRY(socket->PeerAddress()), address, size);
}

Result<> SetSockOpt(Task& task, int fd, int level, int name, GuestAddr from, int size) {
  const auto socket = TRY(GetSocket(task, fd));
  if (size < 0) return Errno{EINVAL};
  std::string value(std::min(static_cast<size_t>(size), kMaxOptionBytes), '\0');
  TRY(task.memory().ReadBytes(from, value.data(), value.size()));
  return socket->SetOption(task, {level, name}, value);
}

Result<> GetSockOpt(Task& task, int fd, int level, int name, GuestAddr to, GuestPtr<int> size) {
  const auto socket = TRY(GetSocket(task, fd));
  const int given = TRY(task.memory().Read(size));
  if (given < 0) return Errno{EINVAL};
  const auto room = static_cast<size_t>(given);
  const std::string value = TRY(socket->GetOption({level, name}, std::min(room, kMaxOptionBytes)));
  if (level == SOL_SOCKET && name == SO_PEERGROUPS && value.size() > room) {
    TRY(task.memory().Write(size, static_cast<int>(value.size())));
    return Errno{ERANGE};
  }
  const size_t fits = std::min(room, value.size());
  TRY(task.memory().WriteBytes(to, value.data(), fits));
  return task.memory().Write(size, static_cast<int>(fits));
}

Result<size_t> SendTo(Task& task, int fd, GuestAddr bytes, size_t size, int flags,
                      GuestAddr address, int address_size) {
  const auto socket = TRY(GetSocket(task, fd));
  const GuestRange range = {bytes, std::min(size, kMaxTransfer)};
  const IoBuffer data(task.memory(), {&range, 1});
  if (address == 0) return socket->Send(task, {data, flags});
  const SocketAddress to = TRY(ReadAddress(task, address, address_size));
  return socket->Send(task, {data, flags, to.size > 0 ? &to : nullptr});
}

Result<size_t> RecvFrom(Task& task, int fd, GuestAddr bytes, size_t size, int flags,
                        GuestAddr address, GuestPtr<int> address_size) {
  const auto socket = TRY(GetSocket(task, fd));
  const GuestRange range = {bytes, std::min(size, kMaxTransfer)};
  const IoBuffer data(task.memory(), {&range, 1});
  SocketAddress from;
  Incoming message = {data, flags, address != 0 ? &from : nullptr};
  const size_t got = TRY(socket->Receive(task, message));
  if (address != 0) TRY(WriteAddress(task, from, address, address_size));
  return got;
}

Result<std::vector<GuestRange>> ReadRanges(Task& task, const MessageHeader& header) {
  if (header.name != 0 && header.name_size < 0) return Errno{EINVAL};
  if (header.iovec_count > IOV_MAX) return Errno{EMSGSIZE};
  return ReadIovecs(task.memory(), header.iovecs, header.iovec_count);
}

// `whole` is set if all of the message went.
Result<size_t> SendOne(Task& task, Socket& socket, GuestPtr<MessageHeader> from, int flags,
                       bool* whole = nullptr) {
  const MessageHeader header = TRY(task.memory().Read(from));
  const std::vector<GuestRange> ranges = TRY(ReadRanges(task, header));
  const IoBuffer data(task.memory(), ranges);
  const int name_size = std::min<int>(header.name_size, sizeof(sockaddr_storage));
  const SocketAddress to = TRY(ReadAddress(task, header.name, header.name != 0 ? name_size : 0));
  const size_t sent =
      TRY(socket.Send(task, {data, flags, to.size > 0 ? &to : nullptr,
                             TRY(ReadControl(task, socket.family(), header.control))}));
  if (whole != nullptr) *whole = sent == data.size();
  return sent;
}

Result<size_t> ReceiveOne(Task& task, Socket& socket, GuestPtr<MessageHeader> to, int flags) {
  const MessageHeader header = TRY(task.memory().Read(to));
  const std::vector<GuestRange> ranges = TRY(ReadRanges(task, header));
  const IoBuffer data(task.memory(), ranges);
  SocketAddress from;
  Incoming message = {data, flags, header.name != 0 ? &from : nullptr, header.control.size};
  const size_t got = TRY(socket.Receive(task, message));
  const size_t control_size = WriteControl(task, message, header.control);
  if (header.name != 0) {
    TRY(WriteAddress(task, from, header.name, to.As<int>(offsetof(msghdr, msg_namelen))));
  }
  TRY(task.memory().Write(to.As<size_t>(offsetof(msghdr, msg_controllen)), control_size));
  TRY(task.memory().Write(to.As<int>(offsetof(msghdr, msg_flags)),
                          message.result_flags | (flags & MSG_CMSG_CLOEXEC)));
  return got;
}

Result<size_t> SendMsg(Task& task, int fd, GuestPtr<MessageHeader> header, int flags) {
  return SendOne(task, *TRY(GetSocket(task, fd)), header, flags);
}

Result<size_t> RecvMsg(Task& task, int fd, GuestPtr<MessageHeader> header, int flags) {
  return ReceiveOne(task, *TRY(GetSocket(task, fd)), header, flags);
}

// Moves messages until one fails or `move` clears its `more`. Only the first can fail the call.
Result<unsigned> EachMessage(
    Task& task, GuestPtr<BatchEntry> entries, unsigned count, bool may_block,
    absl::FunctionRef<Result<size_t>(GuestPtr<MessageHeader> header, bool& more)> move) {
  if (may_block) TRY(task.RequireOwnThread());
  unsigned done = 0;
  for (bool more = true; more && done < std::min<unsigned>(count, IOV_MAX); ++done) {
    const GuestPtr<BatchEntry> entry = entries + done;
    const Result<size_t> moved = move(entry.As<MessageHeader>(), more);
    const Result<> noted = moved.ok()
                               ? task.memory().Write(entry.As<unsigned>(offsetof(mmsghdr, msg_len)),
                                                     static_cast<unsigned>(*moved))
                               : moved.error();
    if (!noted.ok() && done == 0) return noted.error();
    if (!noted.ok()) break;
    task.progress() = 0;
  }
  return done;
}

bool MayBlock(const Socket& socket, int flags) {
  return !socket.nonblocking() && !(flags & MSG_DONTWAIT);
}

Result<unsigned> SendMmsg(Task& task, int fd, GuestPtr<BatchEntry> entries, unsigned count,
                          int flags) {
  const auto socket = TRY(GetSocket(task, fd));
  return EachMessage(task, entries, count, MayBlock(*socket, flags),
                     [&](GuestPtr<MessageHeader> header, bool& more) {
                       return SendOne(task, *socket, header, flags, &more);
                     });
}

Result<unsigned> RecvMmsg(Task& task, int fd, GuestPtr<BatchEntry> entries, unsigned count,
                          int flags, GuestPtr<timespec> timeout) {
  // As on Linux, the time is looked at only after each message.
  Deadline deadline;
  if (timeout) deadline = task.DeadlineAfter(TRY(ToNanos(TRY(task.memory().Read(timeout)))));
  const auto socket = TRY(GetSocket(task, fd));
  const unsigned done = TRY(EachMessage(task, entries, count, MayBlock(*socket, flags),
                                        [&](GuestPtr<MessageHeader> header, bool& more) {
                                          const Result<size_t> got =
                                              ReceiveOne(task, *socket, header, flags);
                                          if (flags & MSG_WAITFORONE) flags |= MSG_DONTWAIT;
                                          more = deadline.never() || deadline.Remaining() > 0;
                                          return got;
                                        }));
  if (timeout) TRY(task.memory().Write(timeout, ToTimespec(deadline.Remaining())));
  return done;
}

constexpr char kOptions[] = "the common options; none that sets routes, filters or devices";

const SyscallFamily kFamily(
    "Sockets",
    {
        SYSCALL(socket, CreateSocket).Partial("Unix, TCP, UDP and a read-only NETLINK_ROUTE"),
        SYSCALL(socketpair, CreatePair),
        SYSCALL(bind, Bind),
        SYSCALL(connect, Connect),
        SYSCALL(listen, Listen),
        SYSCALL(accept, Accept),
        SYSCALL(accept4, Accept4),
        SYSCALL(shutdown, Shutdown),
        SYSCALL(getsockname, GetSockName),
        SYSCALL(getpeername, GetPeerName),
        SYSCALL(setsockopt, SetSockOpt).Partial(kOptions),
        SYSCALL(getsockopt, GetSockOpt).Partial(kOptions),
        SYSCALL(sendto, SendTo).Partial("no MSG_FASTOPEN"),
        SYSCALL(recvfrom, RecvFrom),
        SYSCALL(sendmsg, SendMsg).Partial("no MSG_FASTOPEN"),
        SYSCALL(recvmsg, RecvMsg),
        SYSCALL(sendmmsg, SendMmsg),
        SYSCALL(recvmmsg, RecvMmsg),
    });

}  // namespace
}  // namespace kvmsbx
