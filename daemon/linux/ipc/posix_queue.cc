#include "daemon/linux/ipc/posix_queue.h"

#include <absl/strings/str_format.h>

#include <climits>
#include <map>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/ipc/table.h"
#include "daemon/linux/net/netlink_socket.h"
#include "daemon/linux/net/readiness.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx::ipc {
namespace {

constexpr dev_t kQueueDevice = 20;
// With CAP_SYS_RESOURCE.
constexpr long kHardMessagesMax = 65536;
constexpr long kHardMessageSizeMax = 16 << 20;
// For SIGEV_THREAD, libc reads a cookie from a netlink socket. Its last byte says what happened.
constexpr size_t kCookieBytes = 32;
constexpr char kCookieWoken = 1, kCookieRemoved = 2;

std::atomic<size_t> reserved_bytes;

struct Subscription {
  void PostCookie(char what) {
    cookie.back() = what;
    if (socket) PostToNetlink(*socket, cookie);
  }
  void Fire(const Task& sender);
  bool Alive() const {
    const auto process = subscriber.lock();
    absl::MutexLock lock(&tasks_mutex);
    return process && process->state < Process::State::kExiting;
  }

  pid_t pid = 0;
  std::weak_ptr<Process> subscriber;
  const File* file = nullptr;
  sigevent event = {};
  std::shared_ptr<Socket> socket;
  std::string cookie = std::string(kCookieBytes, '\0');
};

void Subscription::Fire(const Task& sender) {
  PostCookie(kCookieWoken);
  const auto process = subscriber.lock();
  if (!process || event.sigev_notify != SIGEV_SIGNAL || event.sigev_signo == 0) return;
  siginfo_t info =
      UserSignal(event.sigev_signo, SI_MESGQ, sender.pid(), sender.credentials().uid.real);
  info.si_value = event.sigev_value;
  absl::MutexLock lock(&tasks_mutex);
  static_cast<void>(process->SendSignal(info));
}

size_t Reservation(const mq_attr& shape) {
  return static_cast<size_t>(shape.mq_maxmsg) *
         (static_cast<size_t>(shape.mq_msgsize) + kMessageOverheadBytes);
}

}  // namespace

struct PosixQueue {
  PosixQueue(const mq_attr& shape, HostPair pair)
      : shape(shape), near(std::move(pair.near)), readiness(near.get(), std::move(pair.far)) {
    reserved_bytes += Reservation(shape);
  }
  ~PosixQueue() { reserved_bytes -= Reservation(shape); }

  bool Full() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return messages.size() == static_cast<size_t>(shape.mq_maxmsg);
  }
  void Changed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    readiness.SetReadable(!messages.empty());
    readiness.SetWritable(!Full());
    changes.NotifyAll();
  }
  void Unsubscribe() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::exchange(subscription, {})->PostCookie(kCookieRemoved);
  }

  const mq_attr shape;
  const UniqueFd near;
  std::string name;  // These two are set once, before the queue is shared.
  FileStatus status = {};
  WaitQueue changes;
  absl::Mutex mutex;
  Readiness readiness ABSL_GUARDED_BY(mutex);
  std::multimap<unsigned, std::string, std::greater<>> messages ABSL_GUARDED_BY(mutex);
  std::optional<Subscription> subscription ABSL_GUARDED_BY(mutex);
  size_t waiting_receivers ABSL_GUARDED_BY(mutex) = 0;
};

namespace {

std::map<std::string, std::shared_ptr<PosixQueue>>& names() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  static auto& names = *new std::map<std::string, std::shared_ptr<PosixQueue>>;
  return names;
}

Result<> CheckName(const std::string& name) {
  if (name.empty()) return Errno{ENOENT};
  if (name == "." || name == ".." || name.find('/') != std::string::npos) return Errno{EACCES};
  if (name.size() > NAME_MAX) return Errno{ENAMETOOLONG};
  return {};
}

Result<> CheckAccess(const Credentials& caller, const FileStatus& status, int flags) {
  if ((flags & O_ACCMODE) == O_ACCMODE) return Errno{EINVAL};
  const int wanted = ((flags & O_ACCMODE) != O_WRONLY ? kRead : 0) |
                     ((flags & O_ACCMODE) != O_RDONLY ? kWrite : 0);
  const int shift = caller.uid.filesystem == status.st_uid ? 6
                    : caller.InGroup(status.st_gid)        ? 3
                                                           : 0;
  const auto granted = static_cast<int>(status.st_mode >> shift);
  if ((wanted & ~granted) != 0 && !caller.Can(CAP_DAC_OVERRIDE)) return Errno{EACCES};
  return {};
}

Result<std::shared_ptr<PosixQueue>> Create(Task& task, const std::string& name, mode_t mode,
                                           const mq_attr& shape)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  const Credentials& caller = task.credentials();
  const bool privileged = caller.Can(CAP_SYS_RESOURCE);
  if (names().size() >= kMqQueuesMax && !privileged) return Errno{ENOSPC};
  if (shape.mq_maxmsg <= 0 || shape.mq_maxmsg > (privileged ? kHardMessagesMax : kMqMessagesMax) ||
      shape.mq_msgsize <= 0 ||
      shape.mq_msgsize > (privileged ? kHardMessageSizeMax : kMqMessageSizeMax)) {
    return Errno{EINVAL};
  }
  const size_t limit = std::min<size_t>(task.process().Limit(RLIMIT_MSGQUEUE), kMaxQueuedBytes);
  if (reserved_bytes + Reservation(shape) > limit) return Errno{EMFILE};
  auto queue = std::make_shared<PosixQueue>(shape, TRY(HostPair::Create(SOCK_STREAM)));
  static ino_t last_inode = 1;
  const timespec now = ToTimespec(RealtimeNow());
  queue->name = name;
  queue->status = {.st_dev = kQueueDevice,
                   .st_ino = ++last_inode,
                   .st_nlink = 1,
                   .st_mode = S_IFREG | (mode & ACCESSPERMS & ~task.fs().umask()),
                   .st_uid = caller.uid.filesystem,
                   .st_gid = caller.gid.filesystem,
                   .st_blksize = kPageSize,
                   .st_atim = now,
                   .st_mtim = now,
                   .st_ctim = now};
  return names()[name] = queue;
}

}  // namespace

Result<std::shared_ptr<QueueFile>> QueueFile::Open(Task& task, const std::string& name, int flags,
                                                   mode_t mode,
                                                   const std::optional<mq_attr>& shape) {
  TRY(CheckName(name));
  absl::MutexLock lock(&mutex);
  std::shared_ptr<PosixQueue> queue;
  if (const auto found = names().find(name); found != names().end()) {
    if ((flags & O_CREAT) && (flags & O_EXCL)) return Errno{EEXIST};
    queue = found->second;
    TRY(CheckAccess(task.credentials(), queue->status, flags));
  } else {
    if (!(flags & O_CREAT)) return Errno{ENOENT};
    const mq_attr usual = {.mq_maxmsg = kMqMessagesMax, .mq_msgsize = kMqMessageSizeMax};
    queue = TRY(Create(task, name, mode, shape.value_or(usual)));
  }
  UniqueFd readiness = TRY(HostFd(fcntl(queue->near.get(), F_DUPFD_CLOEXEC, 0)));
  return std::make_shared<QueueFile>(flags & (O_ACCMODE | O_NONBLOCK), std::move(readiness), queue);
}

Result<> QueueFile::Unlink(Task& task, const std::string& name) {
  TRY(CheckName(name));
  absl::MutexLock lock(&mutex);
  const auto found = names().find(name);
  if (found == names().end()) return Errno{ENOENT};
  const Credentials& caller = task.credentials();
  if (caller.uid.filesystem != found->second->status.st_uid && !caller.Can(CAP_FOWNER)) {
    return Errno{EPERM};
  }
  names().erase(found);
  return {};
}

QueueFile::QueueFile(int flags, UniqueFd readiness, std::shared_ptr<PosixQueue> queue)
    : File(flags, std::move(readiness)), queue_(std::move(queue)) {}

QueueFile::~QueueFile() {
  absl::MutexLock lock(&queue_->mutex);
  if (queue_->subscription && queue_->subscription->file == this) queue_->Unsubscribe();
}

mq_attr QueueFile::Attributes() const {
  absl::MutexLock lock(&queue_->mutex);
  return {.mq_flags = flags() & O_NONBLOCK,
          .mq_maxmsg = queue_->shape.mq_maxmsg,
          .mq_msgsize = queue_->shape.mq_msgsize,
          .mq_curmsgs = static_cast<long>(queue_->messages.size())};
}

Result<> QueueFile::Send(Task& task, Message message, Deadline deadline) {
  PosixQueue& queue = *queue_;
  const auto attempt = [&] {
    absl::MutexLock lock(&queue.mutex);
    if (queue.Full()) return false;
    // A message that a blocked receiver will take does not count as making the queue non-empty.
    const bool news = queue.messages.size() == queue.waiting_receivers;
    queue.messages.emplace(message.priority, std::move(message.text));
    queue.Changed();
    if (news && queue.subscription) std::exchange(queue.subscription, {})->Fire(task);
    return true;
  };
  if (nonblocking()) return attempt() ? Errno::kNone : Errno{EAGAIN};
  return task.WaitUntil(queue.changes, attempt, deadline);
}

Result<QueueFile::Message> QueueFile::Receive(Task& task, Deadline deadline) {
  PosixQueue& queue = *queue_;
  Message message;
  bool waiting = false;
  const auto attempt = [&] {
    absl::MutexLock lock(&queue.mutex);
    const bool empty = queue.messages.empty();
    if (std::exchange(waiting, empty)) --queue.waiting_receivers;
    if (empty) {
      ++queue.waiting_receivers;
      return false;
    }
    auto first = queue.messages.extract(queue.messages.begin());
    message = {std::move(first.mapped()), first.key()};
    queue.Changed();
    return true;
  };
  Result<> result;
  if (nonblocking()) {
    if (!attempt()) result = Errno{EAGAIN};
  } else {
    result = task.WaitUntil(queue.changes, attempt, deadline);
  }
  if (result.ok()) return message;
  absl::MutexLock lock(&queue.mutex);
  --queue.waiting_receivers;
  return result.error();
}

Result<> QueueFile::Notify(Task& task, const std::optional<sigevent>& event) {
  Subscription wanted = {task.pid(), task.process().weak_from_this(), this,
                         event.value_or(sigevent{})};
  if (event && event->sigev_notify == SIGEV_THREAD) {
    TRY(task.memory().ReadBytes(reinterpret_cast<GuestAddr>(event->sigev_value.sival_ptr),
                                wanted.cookie.data(), kCookieBytes));
    wanted.socket = TRY(task.files().GetAs<Socket>(event->sigev_signo, ENOTSOCK));
    if (wanted.socket->family() != AF_NETLINK) return Errno{EINVAL};
  }
  absl::MutexLock lock(&queue_->mutex);
  std::optional<Subscription>& current = queue_->subscription;
  if (current && (!current->Alive() || (!event && current->pid == task.pid()))) {
    queue_->Unsubscribe();
  }
  if (!event) return {};
  if (current) return Errno{EBUSY};
  current = std::move(wanted);
  return {};
}

Result<size_t> QueueFile::Read(Task&, const IoBuffer& buffer) {
  absl::MutexLock lock(&queue_->mutex);
  size_t bytes = 0;
  for (const auto& [priority, text] : queue_->messages) bytes += text.size();
  const Subscription current = queue_->subscription.value_or(Subscription{});
  const int how = current.event.sigev_notify;
  const std::string text =
      absl::StrFormat("QSIZE:%-10u NOTIFY:%-5d SIGNO:%-5d NOTIFY_PID:%-6d\n", bytes, how,
                      how == SIGEV_SIGNAL ? current.event.sigev_signo : 0, current.pid);
  const size_t start = std::min(position_.load(), text.size());
  const size_t copied = TRY(buffer.Fill(&text[start], text.size() - start));
  position_ += copied;
  return copied;
}

Result<off_t> QueueFile::Seek(Task&, off_t offset, int whence) {
  if (whence == SEEK_CUR && offset == 0) return static_cast<off_t>(position_);
  if (whence != SEEK_SET || offset < 0) return Errno{EINVAL};
  position_ = static_cast<size_t>(offset);
  return offset;
}

Result<FileStatus> QueueFile::Stat(Task&) { return queue_->status; }

std::string QueueFile::Name() const { return "/" + queue_->name; }

}  // namespace kvmsbx::ipc
