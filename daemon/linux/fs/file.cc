#include "daemon/linux/fs/file.h"

#include <absl/strings/str_cat.h>
#include <sys/eventfd.h>

#include "daemon/linux/fs/epoll.h"
#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/io_signals.h"
#include "daemon/linux/fs/leases.h"
#include "daemon/linux/fs/locks.h"
#include "daemon/linux/fs/node.h"
#include "daemon/linux/fs/open_files.h"
#include "daemon/linux/fs/ownership.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

File::File(int flags, UniqueFd host_fd)
    : flags_(flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC)),
      host_fd_(std::move(host_fd)) {}

File::~File() {
  OpenFiles::Remove(*this);
  if (FileHooks::Has(*this, FileHooks::kLease)) ForgetLease(*this);
  if (FileHooks::Has(*this, FileHooks::kEpoll)) Epoll::Forget(*this);
  if (FileHooks::Has(*this, FileHooks::kSignals)) ForgetIoSignals(*this);
  if (FileHooks::Has(*this, FileHooks::kLocks)) ReleaseFileLocks(*this);
}

Result<> File::SetFlags(int flags) {
  constexpr int kChangeable = O_APPEND | O_ASYNC | O_DIRECT | O_NOATIME | O_NONBLOCK;
  flags_ = (flags_ & ~kChangeable) | (flags & kChangeable);
  return {};
}

Result<size_t> File::Read(Task&, const IoBuffer&) { return Errno{EINVAL}; }
Result<size_t> File::Write(Task&, const IoBuffer&) { return Errno{EINVAL}; }
Result<size_t> File::ReadAt(Task&, const IoBuffer&, off_t) { return Errno{ESPIPE}; }
Result<size_t> File::WriteAt(Task&, const IoBuffer&, off_t) { return Errno{ESPIPE}; }
Result<off_t> File::Seek(Task&, off_t, int) { return Errno{ESPIPE}; }
Result<> File::ReadDirectory(Task&, size_t, EntrySink) { return Errno{ENOTDIR}; }
Result<int> File::Ioctl(Task&, unsigned, GuestAddr) { return Errno{ENOTTY}; }
Result<MapSource> File::Mappable() { return Errno{ENODEV}; }
Result<std::shared_ptr<File>> File::Reopen(Task&, int) { return Errno{ENXIO}; }

Result<FileStatus> File::Stat(Task& task) {
  if (location_.node) return location_.node->Stat(task);
  if (location_.file) return location_.file->Stat(task);
  return TRY(InspectHost(task, location_.fd ? location_.fd->get() : host_fd())).status;
}

std::string File::Name() const {
  if (location_.file) return location_.file->Name();
  if (revoked()) return "(revoked)";
  return PathOf(location_, location_.fd ? location_.fd->get() : host_fd())
      .value_or("(unreachable)");
}

Location File::location() {
  Location location = location_;
  if (location.fd || location.node || location.file) return location;
  if (location.mount) {
    location.fd = std::shared_ptr<const UniqueFd>(shared_from_this(), &host_fd_);
  } else {
    location.file = shared_from_this();
  }
  return location;
}

Result<size_t> File::Retry(Task& task, short events, absl::FunctionRef<Result<size_t>()> attempt,
                           Deadline deadline) {
  while (true) {
    Result<size_t> result = attempt();
    if (!result.Is(EAGAIN) || nonblocking()) return result;
    pollfd wanted = {.fd = host_fd(), .events = events};
    const Result<> woken = task.Block(deadline, {&wanted, 1});
    if (woken.Is(ETIMEDOUT)) return Errno{EAGAIN};
    TRY(woken);
  }
}

Result<size_t> File::RetryUntilAll(Task& task, short events, size_t size,
                                   absl::FunctionRef<Result<size_t>(size_t done)> attempt,
                                   Deadline deadline) {
  size_t done = std::exchange(task.progress(), 0);
  do {
    const Result<size_t> moved = Retry(
        task, events, [&] { return attempt(done); }, deadline);
    if (moved.error() == Errno::kNeedsOwnThread) {
      task.progress() = done;
      return moved.error();
    }
    if (!moved.ok() && done == 0) return moved.error();
    if (moved.value_or(0) == 0) break;
    done += *moved;
  } while (done < size);
  return done;
}

Result<size_t> File::ReadHost(const IoBuffer& buffer, size_t skip) const {
  const IoBuffer::Pinned pinned = TRY(buffer.Pin(Access::kWrite, skip));
  return HostResult(readv(host_fd(), pinned.iov(), pinned.count()));
}

Result<size_t> File::WriteHost(const IoBuffer& buffer, size_t skip) const {
  const IoBuffer::Pinned pinned = TRY(buffer.Pin(Access::kRead, skip));
  return HostResult(writev(host_fd(), pinned.iov(), pinned.count()));
}

Result<> File::ReplaceHostFd(UniqueFd replacement) {
  TRY(Epoll::MoveRegistrations(*this, [&]() -> Result<> {
    TRY(HostResult(dup3(replacement.get(), host_fd(), O_CLOEXEC)));
    return {};
  }));
  if (FileHooks::Has(*this, FileHooks::kSignals)) RewatchForIoSignals(*this);
  return {};
}

Result<UniqueFd> FlaggedFile::NewFlag() { return HostFd(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)); }

void FlaggedFile::SetReadable(bool readable) {
  eventfd_t count = 0;
  if (readable) {
    eventfd_write(host_fd(), 1);
  } else {
    eventfd_read(host_fd(), &count);
  }
}

uint32_t FlaggedFile::PollMask() const { return POLLIN; }

std::string HostFdPath(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

}  // namespace kvmsbx
