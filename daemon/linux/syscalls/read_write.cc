#include <climits>

#include "daemon/linux/fs/directory.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/open.h"
#include "daemon/linux/fs/transfer.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

template <Direction direction>
Result<size_t> Single(Task& task, int fd, GuestRange range, std::optional<off_t> offset) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (range.size > SSIZE_MAX) return Errno{EFAULT};
  return Transfer(task, *file, direction, IoBuffer(task.memory(), {&range, 1}), offset);
}

template <Direction direction>
Result<size_t> Plain(Task& task, int fd, GuestAddr address, size_t size) {
  return Single<direction>(task, fd, {address, size}, std::nullopt);
}

template <Direction direction>
Result<size_t> At(Task& task, int fd, GuestAddr address, size_t size, off_t offset) {
  if (offset < 0) return Errno{EINVAL};
  return Single<direction>(task, fd, {address, size}, offset);
}

template <Direction direction>
Result<size_t> VectorWithFlags(Task& task, int fd, GuestPtr<GuestRange> iovecs, size_t count,
                               off_t offset, uint64_t /*offset_high*/, int flags) {
  if (offset < -1) return Errno{EINVAL};
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  const std::vector<GuestRange> ranges = TRY(ReadIovecs(task.memory(), iovecs, count));
  return Transfer(task, *file, direction, IoBuffer(task.memory(), ranges),
                  offset == -1 ? std::nullopt : std::optional(offset), flags);
}

template <Direction direction>
Result<size_t> Vector(Task& task, int fd, GuestPtr<GuestRange> iovecs, size_t count) {
  return VectorWithFlags<direction>(task, fd, iovecs, count, -1, 0, 0);
}

template <Direction direction>
Result<size_t> VectorAt(Task& task, int fd, GuestPtr<GuestRange> iovecs, size_t count,
                        off_t offset) {
  if (offset < 0) return Errno{EINVAL};
  return VectorWithFlags<direction>(task, fd, iovecs, count, offset, 0, 0);
}

Result<off_t> Lseek(Task& task, int fd, off_t offset, unsigned whence) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (whence > SEEK_HOLE) return Errno{EINVAL};
  return file->Seek(task, offset, static_cast<int>(whence));
}

// Calls `act` with the guest's offset, if it gave one, and advances that by what was moved.
template <typename Act>
Result<size_t> WithOffset(Task& task, int fd, GuestPtr<off_t> offset_ptr, Act act) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  Endpoint end = {.file = *file};
  if (offset_ptr) end.offset = TRY(task.memory().Read(offset_ptr));
  const size_t moved = TRY(act(end));
  if (end.offset) TRY(task.memory().Write(offset_ptr, *end.offset + static_cast<off_t>(moved)));
  return moved;
}

template <typename Act>
Result<size_t> Between(Task& task, int in, GuestPtr<off_t> in_offset, int out,
                       GuestPtr<off_t> out_offset, Act act) {
  return WithOffset(task, in, in_offset, [&](const Endpoint& from) {
    return WithOffset(task, out, out_offset, [&](const Endpoint& to) -> Result<size_t> {
      if (!from.file.readable() || !to.file.writable()) return Errno{EBADF};
      return act(from, to);
    });
  });
}

Result<size_t> Sendfile(Task& task, int out, int in, GuestPtr<off_t> offset, size_t size) {
  return Between(task, in, offset, out, {}, [&](const Endpoint& from, const Endpoint& to) {
    return SendFile(task, from, to.file, size);
  });
}

constexpr unsigned kSpliceFlags = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;

Result<size_t> SpliceCall(Task& task, int in, GuestPtr<off_t> in_offset, int out,
                          GuestPtr<off_t> out_offset, size_t size, unsigned flags) {
  if (size == 0) return 0;
  if ((flags & ~kSpliceFlags) != 0) return Errno{EINVAL};
  return Between(task, in, in_offset, out, out_offset,
                 [&](const Endpoint& from, const Endpoint& to) {
                   return Splice(task, from, to, size, flags);
                 });
}

Result<size_t> TeeCall(Task& task, int in, int out, size_t size, unsigned flags) {
  if ((flags & ~kSpliceFlags) != 0) return Errno{EINVAL};
  if (size == 0) return 0;
  return Between(task, in, {}, out, {}, [&](const Endpoint& from, const Endpoint& to) {
    return Tee(task, from.file, to.file, size, flags);
  });
}

Result<size_t> Vmsplice(Task& task, int fd, GuestPtr<GuestRange> iovecs, size_t count,
                        unsigned flags) {
  if ((flags & ~kSpliceFlags) != 0) return Errno{EINVAL};
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  const std::vector<GuestRange> ranges = TRY(ReadIovecs(task.memory(), iovecs, count));
  return SpliceMemory(task, *file, IoBuffer(task.memory(), ranges), flags);
}

Result<size_t> CopyFileRange(Task& task, int in, GuestPtr<off_t> in_offset, int out,
                             GuestPtr<off_t> out_offset, size_t size, unsigned flags) {
  if (flags != 0) return Errno{EINVAL};
  return Between(
      task, in, in_offset, out, out_offset,
      [&](const Endpoint& from, const Endpoint& to) { return CopyRange(task, from, to, size); });
}

Result<> Ftruncate(Task& task, int fd, off_t size) {
  if (size < 0) return Errno{EINVAL};
  const auto file = TRY(task.files().GetAs<HostFile>(fd, EINVAL));
  return file->writable() ? file->Truncate(task, size) : Errno{EINVAL};
}

Result<> Truncate(Task& task, GuestPtr<char> text, off_t size) {
  if (size < 0) return Errno{EINVAL};
  const Location location = TRY(Resolve(task, TRY(ReadPath(task, AT_FDCWD, text))));
  const mode_t type = TRY(Inspect(task, location)).type();
  if (type != S_IFREG) return Errno{type == S_IFDIR ? EISDIR : EINVAL};
  const auto file = std::dynamic_pointer_cast<HostFile>(
      TRY(Open(task, {.allow_empty = true, .start = &location}, O_WRONLY, 0)));
  return file ? file->Truncate(task, size) : Errno{EINVAL};
}

Result<> Fallocate(Task& task, int fd, int mode, off_t offset, off_t size) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (offset < 0 || size <= 0) return Errno{EINVAL};
  if (!file->writable()) return Errno{EBADF};
  if (auto* host = dynamic_cast<HostFile*>(file.get()))
    return host->Allocate(task, mode, offset, size);
  return Errno{S_ISFIFO(TRY(file->Stat(task)).st_mode) ? ESPIPE : ENODEV};
}

Result<> Fadvise(Task& task, int fd, off_t offset, off_t size, int advice) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (file->host_fd() >= 0) return Errno{posix_fadvise(file->host_fd(), offset, size, advice)};
  return size < 0 || advice < 0 || advice > POSIX_FADV_NOREUSE ? Errno{EINVAL} : Result<>();
}

Result<> Readahead(Task& task, int fd, off_t offset, off_t size) {
  if (!TRY(task.files().Get(fd))->readable()) return Errno{EBADF};
  TRY(task.files().GetAs<HostFile>(fd, EINVAL));
  return Fadvise(task, fd, offset, size, POSIX_FADV_WILLNEED);
}

template <bool data_only>
Result<> Fsync(Task& task, int fd) {
  return Synchronize(*TRY(task.files().Get(fd)), data_only);
}

Result<> SyncFileRange(Task& task, int fd, off_t offset, off_t size, unsigned flags) {
  constexpr unsigned kFlags =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  off_t end = 0;
  if ((flags & ~kFlags) != 0 || offset < 0 || size < 0 ||
      __builtin_add_overflow(offset, size, &end)) {
    return Errno{EINVAL};
  }
  if (!dynamic_cast<HostFile*>(file.get()) && !dynamic_cast<Directory*>(file.get()))
    return Errno{ESPIPE};
  return (flags & SYNC_FILE_RANGE_WAIT_AFTER) != 0 ? Synchronize(*file, true) : Result<>();
}

Result<> Syncfs(Task& task, int fd) {
  return SynchronizeFilesystem(TRY(task.files().Get(fd))->location());
}

Result<> Sync(Task& task) {
  SynchronizeAll(task);
  return {};
}

constexpr Direction kIn = Direction::kRead, kOut = Direction::kWrite;

const SyscallFamily kFamily(
    "Reading and writing",
    {
        SYSCALL(read, Plain<kIn>),
        SYSCALL(write, Plain<kOut>),
        SYSCALL(pread64, At<kIn>),
        SYSCALL(pwrite64, At<kOut>),
        SYSCALL(readv, Vector<kIn>),
        SYSCALL(writev, Vector<kOut>),
        SYSCALL(preadv, VectorAt<kIn>),
        SYSCALL(pwritev, VectorAt<kOut>),
        SYSCALL(preadv2, VectorWithFlags<kIn>).Partial("RWF_NOWAIT only on regular files"),
        SYSCALL(pwritev2, VectorWithFlags<kOut>).Partial("RWF_NOWAIT only on regular files"),
        SYSCALL(lseek, Lseek),
        SYSCALL(sendfile, Sendfile),
        SYSCALL(splice, SpliceCall),
        SYSCALL(tee, TeeCall),
        SYSCALL(vmsplice, Vmsplice).Partial("pages are copied, never gifted"),
        SYSCALL(copy_file_range, CopyFileRange).OwnThread(),
        SYSCALL(truncate, Truncate),
        SYSCALL(ftruncate, Ftruncate),
        SYSCALL(fallocate, Fallocate).OwnThread(),
        SYSCALL(fadvise64, Fadvise),
        SYSCALL(readahead, Readahead),
        SYSCALL(fsync, Fsync<false>).OwnThread(),
        SYSCALL(fdatasync, Fsync<true>).OwnThread(),
        SYSCALL(sync_file_range, SyncFileRange)
            .OwnThread()
            .Partial("waiting writes the whole file; otherwise the host writes when it likes"),
        SYSCALL(syncfs, Syncfs).OwnThread().Partial("only file systems that the sandbox can write"),
        SYSCALL(sync, Sync).OwnThread().Partial("only file systems that the sandbox can write"),
    });

}  // namespace
}  // namespace kvmsbx
