#include <linux/close_range.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/io_signals.h"
#include "daemon/linux/fs/leases.h"
#include "daemon/linux/fs/locks.h"
#include "daemon/linux/fs/open.h"
#include "daemon/linux/fs/pipe.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr int kPathFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
constexpr int kOpenFlags = kPathFlags | kHostOpenFlags | kLargeFile | O_CREAT | O_EXCL | O_NOCTTY |
                           O_TRUNC | O_NONBLOCK | O_ASYNC | O_TMPFILE;
constexpr int kTemporaryBit = O_TMPFILE & ~O_DIRECTORY;

Result<int> OpenChecked(Task& task, int dirfd, GuestPtr<char> text, int flags, mode_t mode,
                        uint64_t resolve) {
  if ((flags & O_CREAT) != 0 && (flags & O_DIRECTORY) != 0) return Errno{EINVAL};
  if ((flags & kTemporaryBit) != 0 &&
      ((flags & O_DIRECTORY) == 0 || (flags & O_ACCMODE) == O_RDONLY)) {
    return Errno{EINVAL};
  }
  Path path = TRY(ReadPath(task, dirfd, text));
  path.resolve = resolve;
  FdTable::Reservation reservation = TRY(task.files().Reserve(task));
  return reservation.Install(TRY(Open(task, std::move(path), flags, mode)), flags & O_CLOEXEC);
}

Result<int> Openat(Task& task, int dirfd, GuestPtr<char> path, int flags, mode_t mode) {
  flags &= (flags & O_PATH) != 0 ? kPathFlags : kOpenFlags;
  return OpenChecked(task, dirfd, path, flags, mode & kPermissionBits, 0);
}

Result<int> OpenHere(Task& task, GuestPtr<char> path, int flags, mode_t mode) {
  return Openat(task, AT_FDCWD, path, flags, mode);
}

Result<int> Creat(Task& task, GuestPtr<char> path, mode_t mode) {
  return Openat(task, AT_FDCWD, path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

Result<int> Openat2(Task& task, int dirfd, GuestPtr<char> path, GuestPtr<open_how> how_ptr,
                    size_t size) {
  if (size < sizeof(open_how)) return Errno{EINVAL};
  if (size > kPageSize) return Errno{E2BIG};
  const auto tail = TRY(task.memory().ReadArray((how_ptr + 1).As<char>(), size - sizeof(open_how)));
  if (std::any_of(tail.begin(), tail.end(), [](char byte) { return byte != 0; }))
    return Errno{E2BIG};
  const open_how how = TRY(task.memory().Read(how_ptr));

  constexpr uint64_t kScopes = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
  constexpr uint64_t kResolveFlags =
      kScopes | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS | RESOLVE_CACHED;
  const uint64_t valid_flags = (how.flags & O_PATH) != 0 ? kPathFlags : kOpenFlags;
  const uint64_t valid_mode = (how.flags & (O_CREAT | kTemporaryBit)) != 0 ? kPermissionBits : 0;
  if ((how.flags & ~valid_flags) != 0 || (how.mode & ~valid_mode) != 0 ||
      (how.resolve & ~kResolveFlags) != 0 || (how.resolve & kScopes) == kScopes) {
    return Errno{EINVAL};
  }
  if ((how.resolve & RESOLVE_CACHED) != 0 &&
      (how.flags & (O_CREAT | O_TRUNC | kTemporaryBit)) != 0) {
    return Errno{EAGAIN};
  }
  return OpenChecked(task, dirfd, path, static_cast<int>(how.flags), static_cast<mode_t>(how.mode),
                     how.resolve);
}

Result<> Close(Task& task, int fd) { return task.files().Close(fd); }

Result<> CloseRange(Task& task, unsigned first, unsigned last, unsigned flags) {
  if (first > last || (flags & ~(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)) != 0)
    return Errno{EINVAL};
  if ((flags & CLOSE_RANGE_UNSHARE) != 0 && task.resources().files.use_count() > 1) {
    TaskResources resources = task.resources();
    resources.files = resources.files->Clone();
    task.SetResources(std::move(resources));
  }
  task.files().CloseRange(first, last, flags & CLOSE_RANGE_CLOEXEC);
  return {};
}

Result<int> Dup(Task& task, int fd) {
  return task.files().Add(task, TRY(task.files().GetAny(fd)), false);
}

Result<int> Dup3(Task& task, int fd, int target, int flags) {
  if ((flags & ~O_CLOEXEC) != 0 || fd == target) return Errno{EINVAL};
  if (target < 0 || static_cast<rlim_t>(target) >= task.process().Limit(RLIMIT_NOFILE)) {
    return Errno{EBADF};
  }
  TRY(task.files().Install(target, TRY(task.files().GetAny(fd)), flags != 0));
  return target;
}

Result<int> Dup2(Task& task, int fd, int target) {
  if (fd != target) return Dup3(task, fd, target, 0);
  TRY(task.files().GetAny(fd));
  return fd;
}

Result<> Pipe2(Task& task, GuestPtr<std::array<int, 2>> out, int flags) {
  if ((flags & ~(O_CLOEXEC | O_NONBLOCK | O_DIRECT)) != 0) return Errno{EINVAL};
  FdTable::Reservation reader = TRY(task.files().Reserve(task));
  FdTable::Reservation writer = TRY(task.files().Reserve(task));
  const auto ends = TRY(Pipe::Create(flags));
  TRY(task.memory().Write(out, {reader.fd(), writer.fd()}));
  reader.Install(ends[0], flags & O_CLOEXEC);
  writer.Install(ends[1], flags & O_CLOEXEC);
  return {};
}

Result<> PlainPipe(Task& task, GuestPtr<std::array<int, 2>> out) { return Pipe2(task, out, 0); }

Result<int> MemfdCreate(Task& task, GuestPtr<char> name_ptr, unsigned flags) {
  constexpr size_t kMaxName = NAME_MAX - (sizeof "memfd:" - 1);
  if ((flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING)) != 0) return Errno{EINVAL};
  const Result<std::string> name = task.memory().ReadString(name_ptr, kMaxName + 1);
  if (name.Is(ENAMETOOLONG)) return Errno{EINVAL};
  return task.files().Add(task, TRY(HostFile::CreateInMemory(TRY(name), flags)),
                          flags & MFD_CLOEXEC);
}

Result<> SetStatusFlags(Task& task, int fd, File& file, int flags) {
  const int changed = flags ^ file.flags();
  if ((changed & flags & O_NOATIME) != 0 && !Owns(task.credentials(), {TRY(file.Stat(task))})) {
    return Errno{EPERM};
  }
  TRY(file.SetFlags(flags));
  return (changed & O_ASYNC) != 0 ? SetAsync(task, file, fd, flags & O_ASYNC) : Result<>();
}

Result<> SetOwner(Task& task, File& file, int owner) {
  if (owner == INT_MIN) return Errno{EINVAL};
  return SetIoOwner(task, file, {owner < 0 ? F_OWNER_PGRP : F_OWNER_PID, std::abs(owner)});
}

int GetOwner(const File& file) {
  const f_owner_ex owner = GetIoOwner(file);
  return owner.type == F_OWNER_PGRP ? -owner.pid : owner.pid;
}

Result<int> Zero(Result<> result) {
  TRY(result);
  return 0;
}

Result<int> ControlFile(Task& task, int fd, int command, uint64_t argument) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  const auto number = static_cast<int>(argument);
  const GuestPtr<LockRequest> lock(argument);
  GuestMemory& memory = task.memory();
  switch (command) {
    case F_SETFL:
      return Zero(SetStatusFlags(task, fd, *file, number));
    case F_GETLK:
    case F_OFD_GETLK:
      return Zero(memory.Write(
          lock, TRY(TestRange(task, *file, TRY(memory.Read(lock)), command == F_OFD_GETLK))));
    case F_SETLK:
    case F_SETLKW: {
      TRY(LockRange(task, *file, TRY(memory.Read(lock)), false, command == F_SETLKW));
      if (task.files().GetAny(fd).value_or(nullptr) == file) return 0;
      // Another thread closed it meanwhile, so nothing would release the lock.
      ReleaseRecordLocks(*file, task.files());
      return Errno{EBADF};
    }
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return Zero(LockRange(task, *file, TRY(memory.Read(lock)), true, command == F_OFD_SETLKW));
    case F_SETOWN:
      return Zero(SetOwner(task, *file, number));
    case F_GETOWN:
      return GetOwner(*file);
    case F_SETOWN_EX:
      return Zero(SetIoOwner(task, *file, TRY(memory.Read(GuestPtr<f_owner_ex>(argument)))));
    case F_GETOWN_EX:
      return Zero(memory.Write(GuestPtr<f_owner_ex>(argument), GetIoOwner(*file)));
    case F_SETSIG:
      return Zero(SetIoSignal(task, *file, number));
    case F_GETSIG:
      return GetIoSignal(*file);
    case F_NOTIFY:
      return Zero(AskForDirectoryNotices(task, *file, fd, number));
    case F_SETLEASE:
      return Zero(SetLease(task, *file, fd, number));
    case F_GETLEASE:
      if (file->host_fd() < 0) return F_UNLCK;
      return HostResult(fcntl(file->host_fd(), F_GETLEASE));
    case F_SETPIPE_SZ:
    case F_GETPIPE_SZ:
      if (!dynamic_cast<Pipe*>(file.get())) return Errno{EBADF};
      return HostResult(fcntl(file->host_fd(), command, argument));
    case F_ADD_SEALS:
    case F_GET_SEALS:
      if (!dynamic_cast<HostFile*>(file.get())) return Errno{EINVAL};
      return HostResult(fcntl(file->host_fd(), command, number));
    default:
      return Errno{EINVAL};
  }
}

Result<int> Fcntl(Task& task, int fd, int command, uint64_t argument) {
  FdTable& files = task.files();
  switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC: {
      std::shared_ptr<File> file = TRY(files.GetAny(fd));
      const auto lowest = static_cast<unsigned>(argument);
      if (lowest >= task.process().Limit(RLIMIT_NOFILE)) return Errno{EINVAL};
      return files.Add(task, std::move(file), command == F_DUPFD_CLOEXEC, static_cast<int>(lowest));
    }
    case F_GETFD:
      return TRY(files.GetCloseOnExec(fd)) ? FD_CLOEXEC : 0;
    case F_SETFD:
      return Zero(files.SetCloseOnExec(fd, argument & FD_CLOEXEC));
    case F_GETFL:
      return TRY(files.GetAny(fd))->flags();
    default:
      return ControlFile(task, fd, command, argument);
  }
}

Result<int> Ioctl(Task& task, int fd, unsigned request, GuestAddr argument) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (request == FIOCLEX || request == FIONCLEX) {
    return Zero(task.files().SetCloseOnExec(fd, request == FIOCLEX));
  }
  if (request != FIONBIO && request != FIOASYNC) return file->Ioctl(task, request, argument);
  const int flag = request == FIONBIO ? O_NONBLOCK : O_ASYNC;
  const bool on = TRY(task.memory().Read(GuestPtr<int>(argument))) != 0;
  return Zero(SetStatusFlags(task, fd, *file, on ? file->flags() | flag : file->flags() & ~flag));
}

Result<> Flock(Task& task, int fd, int operation) {
  const int how = operation & ~LOCK_NB;
  if (how != LOCK_SH && how != LOCK_EX && how != LOCK_UN) return Errno{EINVAL};
  const int type = how == LOCK_SH ? F_RDLCK : how == LOCK_EX ? F_WRLCK : F_UNLCK;
  return LockWholeFile(task, *TRY(task.files().Get(fd)), type, how == operation);
}

const SyscallFamily kFamily(
    "File descriptors",
    {
        SYSCALL(open, OpenHere),
        SYSCALL(openat, Openat),
        SYSCALL(openat2, Openat2),
        SYSCALL(creat, Creat),
        SYSCALL(close, Close),
        SYSCALL(close_range, CloseRange),
        SYSCALL(dup, Dup),
        SYSCALL(dup2, Dup2),
        SYSCALL(dup3, Dup3),
        SYSCALL(pipe, PlainPipe),
        SYSCALL(pipe2, Pipe2),
        SYSCALL(memfd_create, MemfdCreate).Partial("no huge pages"),
        SYSCALL(fcntl, Fcntl)
            .Partial("no write hints; a lease needs a writable grant, and only guests' "
                     "opens signal its holder"),
        SYSCALL(ioctl, Ioctl).Partial("terminals, sockets and the generic FIO requests only"),
        SYSCALL(flock, Flock),
    });

}  // namespace
}  // namespace kvmsbx
