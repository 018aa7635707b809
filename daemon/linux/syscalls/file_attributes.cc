#include <utime.h>

#include <climits>

#include "daemon/linux/fs/attributes.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/xattr.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

// Linux 6.6 has it, and Debian 12's headers do not.
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

namespace kvmsbx {
namespace {

constexpr int kPathFlags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

Result<Location> At(Task& task, int dirfd, GuestPtr<char> path, int flags) {
  if ((flags & ~kPathFlags) != 0) return Errno{EINVAL};
  return Resolve(task, TRY(ReadPath(task, dirfd, path, flags)));
}

// The three ways in which a family of calls names its object, as the first argument.
enum class By { kPath, kLink, kFd };

template <By by>
Result<Location> Object(Task& task, uint64_t argument) {
  if (by == By::kFd) return TRY(task.files().Get(static_cast<int>(argument)))->location();
  return At(task, AT_FDCWD, GuestPtr<char>(argument), by == By::kLink ? AT_SYMLINK_NOFOLLOW : 0);
}

Result<Path> ReadStatPath(Task& task, int dirfd, GuestPtr<char> path, int flags) {
  if ((flags & ~(kPathFlags | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE)) != 0) return Errno{EINVAL};
  if (!path && (flags & AT_EMPTY_PATH) != 0) return Path{.dirfd = dirfd, .allow_empty = true};
  return ReadPath(task, dirfd, path, flags);
}

Result<> Fstatat(Task& task, int dirfd, GuestPtr<char> path, GuestPtr<FileStatus> out, int flags) {
  return task.memory().Write(out, TRY(StatPath(task, TRY(ReadStatPath(task, dirfd, path, flags)))));
}

template <int flags>
Result<> Stat(Task& task, GuestPtr<char> path, GuestPtr<FileStatus> out) {
  return Fstatat(task, AT_FDCWD, path, out, flags);
}

Result<> Fstat(Task& task, int fd, GuestPtr<FileStatus> out) {
  if (fd < 0) return Errno{EBADF};
  return task.memory().Write(out, TRY(TRY(FileAt(task, fd))->Stat(task)));
}

Result<> Statx(Task& task, int dirfd, GuestPtr<char> text, int flags, unsigned mask,
               GuestPtr<ExtendedStatus> out) {
  if ((mask & STATX__RESERVED) != 0 || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE) {
    return Errno{EINVAL};
  }
  const Path path = TRY(ReadStatPath(task, dirfd, text, flags));
  return task.memory().Write(out, TRY(StatPathExtended(task, path, mask)));
}

Result<> Statfs(Task& task, uint64_t path, GuestPtr<FilesystemStatus> out) {
  return task.memory().Write(out, TRY(StatFilesystem(TRY(Object<By::kPath>(task, path)))));
}

Result<> Fstatfs(Task& task, int fd, GuestPtr<FilesystemStatus> out) {
  if (fd < 0) return Errno{EBADF};
  return task.memory().Write(out, TRY(StatFilesystem(TRY(FileAt(task, fd))->location())));
}

Result<> Faccessat2(Task& task, int dirfd, GuestPtr<char> path, int mask, int flags) {
  if ((mask & ~(R_OK | W_OK | X_OK)) != 0 || (flags & ~(kPathFlags | AT_EACCESS)) != 0) {
    return Errno{EINVAL};
  }
  return TestAccess(task, TRY(ReadPath(task, dirfd, path, flags)), mask, flags & AT_EACCESS);
}

Result<> Faccessat(Task& task, int dirfd, GuestPtr<char> path, int mask) {
  return Faccessat2(task, dirfd, path, mask, 0);
}

Result<> AccessHere(Task& task, GuestPtr<char> path, int mask) {
  return Faccessat2(task, AT_FDCWD, path, mask, 0);
}

template <By by>
Result<> Chmod(Task& task, uint64_t object, mode_t mode) {
  return ChangeMode(task, TRY(Object<by>(task, object)), mode);
}

Result<> Fchmodat2(Task& task, int dirfd, GuestPtr<char> path, mode_t mode, int flags) {
  return ChangeMode(task, TRY(At(task, dirfd, path, flags)), mode);
}

Result<> Fchmodat(Task& task, int dirfd, GuestPtr<char> path, mode_t mode) {
  return Fchmodat2(task, dirfd, path, mode, 0);
}

template <By by>
Result<> Chown(Task& task, uint64_t object, uid_t uid, gid_t gid) {
  return ChangeOwner(task, TRY(Object<by>(task, object)), uid, gid);
}

Result<> Fchownat(Task& task, int dirfd, GuestPtr<char> path, uid_t uid, gid_t gid, int flags) {
  return ChangeOwner(task, TRY(At(task, dirfd, path, flags)), uid, gid);
}

using Times = std::array<timespec, 2>;
constexpr Times kNow = {{{0, UTIME_NOW}, {0, UTIME_NOW}}};

Result<> SetTimes(Task& task, int dirfd, GuestPtr<char> path, const Times& times, int flags) {
  if (path || dirfd == AT_FDCWD) return ChangeTimes(task, TRY(At(task, dirfd, path, flags)), times);
  if (flags != 0) return Errno{EINVAL};
  return ChangeTimes(task, TRY(Object<By::kFd>(task, dirfd)), times);
}

Result<> Utimensat(Task& task, int dirfd, GuestPtr<char> path, GuestPtr<Times> in, int flags) {
  const Times times = in ? TRY(task.memory().Read(in)) : kNow;
  if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT) return {};
  return SetTimes(task, dirfd, path, times, flags);
}

Result<> Futimesat(Task& task, int dirfd, GuestPtr<char> path, GuestPtr<timeval> in) {
  Times times = kNow;
  for (size_t i = 0; in && i < times.size(); ++i) {
    const timeval time = TRY(task.memory().Read(in + i));
    if (time.tv_usec < 0 || time.tv_usec >= kSecond / kMicrosecond) return Errno{EINVAL};
    times[i] = {time.tv_sec, time.tv_usec * kMicrosecond};
  }
  return SetTimes(task, dirfd, path, times, 0);
}

Result<> Utimes(Task& task, GuestPtr<char> path, GuestPtr<timeval> in) {
  return Futimesat(task, AT_FDCWD, path, in);
}

Result<> Utime(Task& task, GuestPtr<char> path, GuestPtr<utimbuf> in) {
  if (!in) return SetTimes(task, AT_FDCWD, path, kNow, 0);
  const utimbuf times = TRY(task.memory().Read(in));
  return SetTimes(task, AT_FDCWD, path, {{{times.actime, 0}, {times.modtime, 0}}}, 0);
}

Result<std::string> ReadXattrName(Task& task, GuestPtr<char> from) {
  Result<std::string> name = task.memory().ReadString(from, XATTR_NAME_MAX + 1);
  return name.Is(ENAMETOOLONG) || (name.ok() && name->empty()) ? Errno{ERANGE} : name;
}

// With no room, the guest only asks for the size.
Result<size_t> Answer(Task& task, const std::string& bytes, GuestAddr out, size_t room) {
  if (room > 0 && room < bytes.size()) return Errno{ERANGE};
  if (room > 0) TRY(task.memory().WriteBytes(out, bytes.data(), bytes.size()));
  return bytes.size();
}

template <By by>
Result<size_t> Getxattr(Task& task, uint64_t object, GuestPtr<char> name, GuestAddr out,
                        size_t room) {
  const Location location = TRY(Object<by>(task, object));
  return Answer(task, TRY(GetXattr(task, location, TRY(ReadXattrName(task, name)))), out, room);
}

template <By by>
Result<size_t> Listxattr(Task& task, uint64_t object, GuestAddr out, size_t room) {
  return Answer(task, TRY(ListXattrs(TRY(Object<by>(task, object)))), out, room);
}

template <By by>
Result<> Setxattr(Task& task, uint64_t object, GuestPtr<char> name_ptr, GuestPtr<char> value,
                  size_t size, int flags) {
  const Location location = TRY(Object<by>(task, object));
  const std::string name = TRY(ReadXattrName(task, name_ptr));
  if (size > XATTR_SIZE_MAX) return Errno{E2BIG};
  return SetXattr(task, location, name, TRY(task.memory().ReadArray(value, size)), flags);
}

template <By by>
Result<> Removexattr(Task& task, uint64_t object, GuestPtr<char> name) {
  const Location location = TRY(Object<by>(task, object));
  return RemoveXattr(task, location, TRY(ReadXattrName(task, name)));
}

constexpr char kRemembered[] = "other owners and setuid bits last only as long as the sandbox";
constexpr char kUserOnly[] = "the user namespace only";

const SyscallFamily kFamily("File attributes",
                            {
                                SYSCALL(stat, Stat<0>),
                                SYSCALL(lstat, Stat<AT_SYMLINK_NOFOLLOW>),
                                SYSCALL(fstat, Fstat),
                                SYSCALL(newfstatat, Fstatat),
                                SYSCALL(statx, Statx).Partial("no mount id"),
                                SYSCALL(statfs, Statfs),
                                SYSCALL(fstatfs, Fstatfs),
                                SYSCALL(access, AccessHere),
                                SYSCALL(faccessat, Faccessat),
                                SYSCALL(faccessat2, Faccessat2),
                                SYSCALL(chmod, Chmod<By::kPath>).Partial(kRemembered),
                                SYSCALL(fchmod, Chmod<By::kFd>).Partial(kRemembered),
                                SYSCALL(fchmodat, Fchmodat).Partial(kRemembered),
                                SYSCALL(fchmodat2, Fchmodat2).Partial(kRemembered),
                                SYSCALL(chown, Chown<By::kPath>).Partial(kRemembered),
                                SYSCALL(lchown, Chown<By::kLink>).Partial(kRemembered),
                                SYSCALL(fchown, Chown<By::kFd>).Partial(kRemembered),
                                SYSCALL(fchownat, Fchownat).Partial(kRemembered),
                                SYSCALL(utime, Utime),
                                SYSCALL(utimes, Utimes),
                                SYSCALL(futimesat, Futimesat),
                                SYSCALL(utimensat, Utimensat),
                                SYSCALL(getxattr, Getxattr<By::kPath>).Partial(kUserOnly),
                                SYSCALL(lgetxattr, Getxattr<By::kLink>).Partial(kUserOnly),
                                SYSCALL(fgetxattr, Getxattr<By::kFd>).Partial(kUserOnly),
                                SYSCALL(setxattr, Setxattr<By::kPath>).Partial(kUserOnly),
                                SYSCALL(lsetxattr, Setxattr<By::kLink>).Partial(kUserOnly),
                                SYSCALL(fsetxattr, Setxattr<By::kFd>).Partial(kUserOnly),
                                SYSCALL(listxattr, Listxattr<By::kPath>).Partial(kUserOnly),
                                SYSCALL(llistxattr, Listxattr<By::kLink>).Partial(kUserOnly),
                                SYSCALL(flistxattr, Listxattr<By::kFd>).Partial(kUserOnly),
                                SYSCALL(removexattr, Removexattr<By::kPath>).Partial(kUserOnly),
                                SYSCALL(lremovexattr, Removexattr<By::kLink>).Partial(kUserOnly),
                                SYSCALL(fremovexattr, Removexattr<By::kFd>).Partial(kUserOnly),
                            });

}  // namespace
}  // namespace kvmsbx
