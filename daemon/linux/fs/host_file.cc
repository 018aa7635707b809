#include "daemon/linux/fs/host_file.h"

#include <absl/container/flat_hash_map.h>
#include <linux/falloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// Longer transfers would keep the mailbox from other tasks.
constexpr size_t kMaxMailboxTransfer = 1 << 20;

ABSL_CONST_INIT absl::Mutex programs_mutex(absl::kConstInit);
auto& programs ABSL_GUARDED_BY(programs_mutex) = *new absl::flat_hash_map<FileId, int>;

// preadv2 or pwritev2, for as long as the host moves all that is pinned.
template <typename HostCall>
Result<size_t> Transfer(HostCall call, int fd, const IoBuffer& buffer, Access access,
                        std::optional<off_t> offset, int flags) {
  size_t done = 0;
  size_t asked = 0;
  const auto next = [&]() -> Result<size_t> {
    const IoBuffer::Pinned pinned = TRY(buffer.Pin(access, done));
    asked = pinned.size();
    const off_t at = offset ? *offset + static_cast<off_t>(done) : -1;
    return HostResult(call(fd, pinned.iov(), pinned.count(), at, flags));
  };
  while (true) {
    const Result<size_t> moved = next();
    if (!moved.ok()) return done > 0 ? done : moved;
    done += *moved;
    if (*moved < asked || done == buffer.size()) return done;
  }
}

Errno TooLarge(Task& task) {
  task.Raise(SIGXFSZ);
  return Errno{EFBIG};
}

}  // namespace

HostFile::~HostFile() {
  if (!is_program_) return;
  absl::MutexLock lock(&programs_mutex);
  if (--programs[id_] == 0) programs.erase(id_);
}

void HostFile::MarkAsProgram() {
  absl::MutexLock lock(&programs_mutex);
  is_program_ = true;
  ++programs[id_];
}

Result<> HostFile::CheckNotProgram(FileId id) {
  absl::MutexLock lock(&programs_mutex);
  return programs.contains(id) ? Errno{ETXTBSY} : Result<>();
}

Result<std::shared_ptr<File>> HostFile::CreateInMemory(const std::string& name, unsigned flags) {
  UniqueFd fd = TRY(HostFd(memfd_create("guest", flags | MFD_CLOEXEC)));
  FileStatus status;
  TRY(HostResult(fstat(fd.get(), &status)));
  return std::make_shared<HostFile>(O_RDWR, std::move(fd), FileId::Of(status),
                                    "/memfd:" + name + " (deleted)");
}

Result<size_t> HostFile::ReadWith(Task& task, const IoBuffer& buffer, std::optional<off_t> offset,
                                  int flags) {
  if (buffer.size() > kMaxMailboxTransfer) TRY(task.RequireOwnThread());
  return Transfer(preadv2, host_fd(), buffer, Access::kWrite, offset, flags);
}

Result<size_t> HostFile::WriteWith(Task& task, const IoBuffer& buffer, std::optional<off_t> offset,
                                   int flags) {
  const bool waits_for_disk =
      (this->flags() & O_DSYNC) != 0 || (flags & (RWF_SYNC | RWF_DSYNC)) != 0;
  if (buffer.size() > kMaxMailboxTransfer || waits_for_disk) TRY(task.RequireOwnThread());
  return WriteWithinLimits(task, offset, buffer.size(), [&](size_t allowed) {
    return Transfer(pwritev2, host_fd(), buffer.First(allowed), Access::kRead, offset, flags);
  });
}

Result<size_t> HostFile::WriteWithinLimits(Task& task, std::optional<off_t> offset, size_t size,
                                           absl::FunctionRef<Result<size_t>(size_t)> write) {
  if (size == 0) return write(0);
  if (const rlim_t limit = task.process().Limit(RLIMIT_FSIZE); limit != RLIM_INFINITY) {
    const auto start = static_cast<rlim_t>((flags() & O_APPEND) != 0 ? TRY(Stat(task)).st_size
                                           : offset                  ? *offset
                                                    : TRY(Seek(task, 0, SEEK_CUR)));
    if (start >= limit) return TooLarge(task);
    size = std::min(size, limit - start);
  }

  // The bytes are counted first, so that writers cannot pass the limit together.
  Vfs& vfs = task.kernel().vfs();
  const uint64_t limit = vfs.write_limit;
  uint64_t written = vfs.bytes_written;
  size_t allowed = 0;
  do {
    if (written >= limit) {
      if (vfs.write_limit_reached) vfs.write_limit_reached();
      return Errno{EDQUOT};
    }
    allowed = std::min(size, limit - written);
  } while (!vfs.bytes_written.compare_exchange_weak(written, written + allowed));
  Result<size_t> result = write(allowed);
  if (const size_t unused = allowed - result.value_or(0)) vfs.bytes_written -= unused;
  return result;
}

Result<> HostFile::CheckGrowth(Task& task, off_t size) const {
  if (static_cast<rlim_t>(size) <= task.process().Limit(RLIMIT_FSIZE)) return {};
  FileStatus status;
  TRY(HostResult(fstat(host_fd(), &status)));
  return size > status.st_size ? TooLarge(task) : Result<>();
}

Result<> HostFile::Truncate(Task& task, off_t size) {
  TRY(CheckGrowth(task, size));
  TRY(HostResult(ftruncate(host_fd(), size)));
  return {};
}

Result<> HostFile::Allocate(Task& task, int mode, off_t offset, off_t size) {
  off_t end = 0;
  if (__builtin_add_overflow(offset, size, &end)) return Errno{EFBIG};
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0) TRY(CheckGrowth(task, end));
  const bool takes_space = (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE)) == 0;
  // Space that is set aside counts as written.
  Vfs& vfs = task.kernel().vfs();
  const uint64_t cost = takes_space ? size : 0;
  if (cost > vfs.write_limit - std::min(vfs.write_limit.load(), vfs.bytes_written.load())) {
    if (vfs.write_limit_reached) vfs.write_limit_reached();
    return Errno{EDQUOT};
  }
  TRY(HostResult(fallocate(host_fd(), mode, offset, size)));
  vfs.bytes_written += cost;
  return {};
}

Result<> HostFile::SetFlags(int flags) {
  constexpr int kPassedOn = O_APPEND | O_DIRECT | O_NOATIME;
  if (((flags ^ this->flags()) & kPassedOn) != 0) {
    TRY(HostResult(fcntl(host_fd(), F_SETFL, flags & kPassedOn)));
  }
  return File::SetFlags(flags);
}

Result<size_t> HostFile::Read(Task& task, const IoBuffer& buffer) {
  return ReadWith(task, buffer, std::nullopt, 0);
}

Result<size_t> HostFile::Write(Task& task, const IoBuffer& buffer) {
  return WriteWith(task, buffer, std::nullopt, 0);
}

Result<size_t> HostFile::ReadAt(Task& task, const IoBuffer& buffer, off_t offset) {
  return ReadWith(task, buffer, offset, 0);
}

Result<size_t> HostFile::WriteAt(Task& task, const IoBuffer& buffer, off_t offset) {
  return WriteWith(task, buffer, offset, 0);
}

Result<off_t> HostFile::Seek(Task&, off_t offset, int whence) {
  return HostResult(lseek(host_fd(), offset, whence));
}

Result<int> HostFile::Ioctl(Task& task, unsigned request, GuestAddr argument) {
  return IoctlOnHostObject(task, *this, request, argument);
}

Result<MapSource> HostFile::Mappable() {
  return MapSource{.host_fd = host_fd(), .writable = writable()};
}

Result<std::shared_ptr<File>> HostFile::Reopen(Task&, int flags) {
  auto file = std::make_shared<HostFile>(
      flags, TRY(ReopenPathless(*this, flags & (kHostOpenFlags | O_TRUNC))), id_, name_);
  if (FileHooks::Has(*this, FileHooks::kAdopted)) FileHooks::Set(*file, FileHooks::kAdopted);
  return file;
}

Result<UniqueFd> ReopenPathless(const File& file, int flags) {
  if (FileHooks::Has(file, FileHooks::kAdopted)) {
    const bool reads = (flags & O_ACCMODE) != O_WRONLY;
    const bool writes = (flags & (O_ACCMODE | O_TRUNC)) != O_RDONLY;
    if ((reads && !file.readable()) || (writes && !file.writable())) return Errno{EACCES};
  }
  return ReopenHost(file.host_fd(), flags | O_NONBLOCK);
}

Result<int> IoctlOnHostObject(Task& task, const File& file, unsigned request, GuestAddr argument) {
  if (request != FIONREAD) return Errno{ENOTTY};
  int unread = 0;
  TRY(HostResult(ioctl(file.host_fd(), FIONREAD, &unread)));
  TRY(task.memory().Write(GuestPtr<int>(argument), unread));
  return 0;
}

}  // namespace kvmsbx
