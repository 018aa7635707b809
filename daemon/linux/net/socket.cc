#include "daemon/linux/net/socket.h"

#include <absl/strings/str_cat.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/linux/net/interfaces.h"
#include "daemon/linux/net/network.h"
#include "daemon/linux/net/supervisor.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr dev_t kSocketDevice = 8;
constexpr int kTypeMask = 0xf;
constexpr size_t kLargeBufferBytes = 64 << 10;

struct Sockets {
  absl::Mutex mutex;
  ino_t last_inode ABSL_GUARDED_BY(mutex) = 10000;
  std::map<ino_t, std::weak_ptr<Socket>> by_inode ABSL_GUARDED_BY(mutex);
};

Sockets& AllSockets() {
  static Sockets& sockets = *new Sockets;
  return sockets;
}

Result<size_t> Moved(ssize_t returned) { return static_cast<size_t>(TRY(HostResult(returned))); }

}  // namespace

void ReviewNetwork() {
  supervisor::ForgetRules();
  for (const auto& socket : Socket::All()) socket->ReviewBinding();
  // No forbidden listener is left, so this second list has all that one has accepted.
  for (const auto& socket : Socket::All()) socket->ReviewConnection();
}

SocketAddress SocketAddress::Of(std::string_view bytes) {
  SocketAddress address;
  address.size = static_cast<socklen_t>(
      bytes.copy(reinterpret_cast<char*>(&address.storage), sizeof address.storage));
  return address;
}

Socket::Socket(int family, int type, int protocol, UniqueFd host_fd)
    : File(O_RDWR | (type & SOCK_NONBLOCK), std::move(host_fd)),
      family_(family),
      type_(type & kTypeMask),
      protocol_(protocol) {}

Socket::~Socket() {
  Sockets& sockets = AllSockets();
  absl::MutexLock lock(&sockets.mutex);
  sockets.by_inode.erase(inode_);
}

void Socket::Register(Task& creator) {
  uid_ = creator.credentials().uid.filesystem;
  gid_ = creator.credentials().gid.filesystem;
  Sockets& sockets = AllSockets();
  absl::MutexLock lock(&sockets.mutex);
  inode_ = ++sockets.last_inode;
  sockets.by_inode.emplace_hint(sockets.by_inode.end(), inode_,
                                std::static_pointer_cast<Socket>(shared_from_this()));
}

std::vector<std::shared_ptr<Socket>> Socket::All() {
  std::vector<std::shared_ptr<Socket>> all;
  Sockets& sockets = AllSockets();
  absl::MutexLock lock(&sockets.mutex);
  for (const auto& [inode, weak] : sockets.by_inode) {
    if (auto socket = weak.lock()) all.push_back(std::move(socket));
  }
  return all;
}

Deadline Socket::DeadlineFor(Task& task, short events) const {
  const Nanos timeout = events == POLLIN ? receive_timeout_ : send_timeout_;
  return timeout == kForever ? Deadline{} : task.DeadlineAfter(timeout);
}

Errno Socket::Interruption(Errno error, Deadline deadline) {
  if (error == Errno{ETIMEDOUT}) return Errno{EAGAIN};
  return deadline.never() ? error : NotRestartable(error);
}

Result<size_t> Socket::Await(Task& task, short events,
                             absl::FunctionRef<Result<size_t>()> attempt) {
  const Deadline deadline = DeadlineFor(task, events);
  const Result<size_t> result = Retry(task, events, attempt, deadline);
  return result.error() == Errno::kRestartSys ? Interruption(result.error(), deadline) : result;
}

Result<std::shared_ptr<Socket>> Socket::Accept(Task& task, SocketAddress& peer) {
  std::shared_ptr<Socket> accepted;
  TRY(Await(task, POLLIN, [&]() -> Result<size_t> {
    accepted = TRY(TryAccept(task, peer));
    return 0;
  }));
  return accepted;
}

Result<size_t> Socket::Send(Task& task, const Outgoing& message) {
  Result<size_t> sent = size_t{0};
  if (message.flags & MSG_DONTWAIT) {
    sent = TrySend(task, message, 0);
  } else if (type_ != SOCK_STREAM || message.data.size() == 0) {
    sent = Await(task, POLLOUT, [&] { return TrySend(task, message, 0); });
  } else {
    const Deadline deadline = DeadlineFor(task, POLLOUT);
    sent = RetryUntilAll(
        task, POLLOUT, message.data.size(),
        [&](size_t done) { return TrySend(task, message, done); }, deadline);
    if (sent.error() == Errno::kRestartSys) return Interruption(sent.error(), deadline);
  }
  if (sent.Is(EPIPE) && type_ == SOCK_STREAM && !(message.flags & MSG_NOSIGNAL)) {
    task.Raise(SIGPIPE);
  }
  return sent;
}

Result<size_t> Socket::Receive(Task& task, Incoming& message) {
  if (nonblocking() || (message.flags & (MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE))) {
    return TryReceive(message, 0);
  }
  if (type_ == SOCK_STREAM && (message.flags & MSG_WAITALL)) {
    return message.flags & MSG_PEEK ? PeekAll(task, message) : ReceiveAll(task, message);
  }
  return Await(task, POLLIN, [&] { return TryReceive(message, 0); });
}

Result<size_t> Socket::ReceiveAll(Task& task, Incoming& message) {
  uint64_t& done = task.progress();
  do {
    const Result<size_t> got = Await(task, POLLIN, [&] { return TryReceive(message, done); });
    if (!got.ok() && (done == 0 || got.error() == Errno::kNeedsOwnThread)) return got;
    if (got.value_or(0) == 0) break;
    done += *got;
  } while (done < message.data.size() && message.control.files.empty());
  return std::exchange(done, 0);
}

// The host stays readable while too little is queued, so this looks again at intervals.
Result<size_t> Socket::PeekAll(Task& task, Incoming& message) {
  const Deadline deadline = DeadlineFor(task, POLLIN);
  for (bool ended = false;;) {
    const size_t got = TRY(Await(task, POLLIN, [&] { return TryReceive(message, 0); }));
    if (ended || got == 0 || got == message.data.size() || deadline.Remaining() == 0 ||
        !message.control.files.empty()) {
      return got;
    }
    pollfd hangup = {host_fd(), POLLRDHUP, 0};
    const Result<> waited = task.Block(Deadline::After(kMillisecond), {&hangup, 1});
    if (waited.error() == Errno::kNeedsOwnThread) return waited.error();
    ended = hangup.revents != 0 || waited.error() == Errno::kRestartSys;
  }
}

Result<size_t> Socket::Read(Task& task, const IoBuffer& buffer) {
  if (buffer.size() == 0) return 0;
  Incoming message = {buffer};
  return Receive(task, message);
}

Result<size_t> Socket::Write(Task& task, const IoBuffer& buffer) { return Send(task, {buffer}); }

Result<size_t> Socket::SendToHost(const IoBuffer& data, size_t skip, int flags,
                                  msghdr header) const {
  flags = (flags & (MSG_OOB | MSG_MORE | MSG_EOR)) | MSG_NOSIGNAL;
  const IoBuffer::Pinned pinned =
      data.size() == 0 ? IoBuffer::Pinned() : TRY(data.Pin(Access::kRead, skip));
  if (type_ != SOCK_STREAM && pinned.size() < data.size()) {
    return Errno{data.size() > GuestMemory::kMaxPinnedBytes ? EMSGSIZE : EFAULT};
  }
  if (pinned.count() == 1 && header.msg_controllen == 0) {
    return Moved(sendto(host_fd(), pinned.iov()->iov_base, pinned.size(), flags,
                        static_cast<sockaddr*>(header.msg_name), header.msg_namelen));
  }
  header.msg_iov = const_cast<iovec*>(pinned.iov());
  header.msg_iovlen = static_cast<size_t>(pinned.count());
  return Moved(sendmsg(host_fd(), &header, flags));
}

Result<size_t> Socket::ReceiveFromHost(const IoBuffer& data, size_t skip, int flags,
                                       msghdr* header) const {
  flags &= MSG_OOB | MSG_PEEK | MSG_TRUNC | MSG_ERRQUEUE;
  // Pinning gives pages to all of a buffer, and programs offer fresh large ones for a few bytes.
  size_t room = data.size() - skip;
  if (int queued = 0; type_ == SOCK_STREAM && room > kLargeBufferBytes &&
                      ioctl(host_fd(), FIONREAD, &queued) == 0) {
    room = std::min(room, static_cast<size_t>(queued) + kPageSize);
  }
  const Result<IoBuffer::Pinned> pinned =
      room == 0 ? IoBuffer::Pinned() : data.First(skip + room).Pin(Access::kWrite, skip);
  // Linux looks at a bad buffer only when it has bytes for it, and TCP discards without one.
  const iovec bad = {nullptr, room};
  const iovec* pieces = pinned.ok() ? pinned->iov() : &bad;
  const int count = pinned.ok() ? pinned->count() : 1;
  if (header == nullptr && count == 1) {
    return Moved(recv(host_fd(), pieces->iov_base, pieces->iov_len, flags));
  }
  msghdr plain = {};
  if (header == nullptr) header = &plain;
  header->msg_iov = const_cast<iovec*>(pieces);
  header->msg_iovlen = static_cast<size_t>(count);
  const Result<size_t> got = Moved(recvmsg(host_fd(), header, flags));
  header->msg_iov = nullptr;
  return got;
}

Result<std::string> Socket::TakeDatagram(const IoBuffer& data, size_t limit, size_t headroom) {
  if (data.size() > limit) return Errno{EMSGSIZE};
  std::string bytes(headroom + data.size(), '\0');
  if (TRY(data.Take(&bytes[headroom], data.size())) < data.size()) return Errno{EFAULT};
  return bytes;
}

Result<size_t> Socket::DeliverDatagram(std::string_view datagram, Incoming& message) {
  const size_t fits = std::min(datagram.size(), message.data.size());
  if (TRY(message.data.Fill(datagram.data(), fits)) < fits) return Errno{EFAULT};
  if (fits < datagram.size()) message.result_flags |= MSG_TRUNC;
  return message.flags & MSG_TRUNC ? datagram.size() : fits;
}

Result<int> Socket::QueueState(unsigned request) {
  int value = 0;
  TRY(HostResult(ioctl(host_fd(), request, &value)));
  return value;
}

Result<int> Socket::Ioctl(Task& task, unsigned request, GuestAddr argument) {
  if (request == FIONREAD || request == SIOCOUTQ || request == SIOCOUTQNSD ||
      request == SIOCATMARK) {
    TRY(task.memory().Write(GuestPtr<int>(argument), TRY(QueueState(request))));
  } else {
    TRY(InterfaceIoctl(task.memory(), request, argument));
  }
  return 0;
}

Result<FileStatus> Socket::Stat(Task&) {
  return FileStatus{.st_dev = kSocketDevice,
                    .st_ino = inode_,
                    .st_nlink = 1,
                    .st_mode = S_IFSOCK | ACCESSPERMS,
                    .st_uid = uid_,
                    .st_gid = gid_,
                    .st_blksize = kPageSize};
}

std::string Socket::Name() const { return absl::StrCat("socket:[", inode_, "]"); }

}  // namespace kvmsbx
