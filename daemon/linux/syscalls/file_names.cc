#include <dirent.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "daemon/linux/fs/attributes.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/names.h"
#include "daemon/linux/fs/open.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// The form of an "at" call that starts from the working directory.
template <auto call, typename... Params>
auto Here(Task& task, Params... params) -> decltype(call(task, AT_FDCWD, params...)) {
  return call(task, AT_FDCWD, params...);
}

Result<> Mkdirat(Task& task, int dirfd, GuestPtr<char> path, mode_t mode) {
  return MakeDirectory(task, TRY(ReadPath(task, dirfd, path)), mode);
}

Result<> Mknodat(Task& task, int dirfd, GuestPtr<char> path, uint16_t mode, unsigned device) {
  if ((mode & S_IFMT) == 0) mode |= S_IFREG;
  if (S_ISDIR(mode)) return Errno{EPERM};
  if (!S_ISREG(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode)) {
    return Errno{EINVAL};
  }
  return MakeNode(task, TRY(ReadPath(task, dirfd, path)), mode, device);
}

Result<> Unlinkat(Task& task, int dirfd, GuestPtr<char> path, int flags) {
  if ((flags & ~AT_REMOVEDIR) != 0) return Errno{EINVAL};
  return RemoveName(task, TRY(ReadPath(task, dirfd, path)), flags != 0);
}

template <int flags>
Result<> Unlink(Task& task, GuestPtr<char> path) {
  return Unlinkat(task, AT_FDCWD, path, flags);
}

Result<> Symlinkat(Task& task, GuestPtr<char> target_ptr, int dirfd, GuestPtr<char> path) {
  const std::string target = TRY(task.memory().ReadString(target_ptr, PATH_MAX));
  return MakeSymlink(task, target, TRY(ReadPath(task, dirfd, path)));
}

Result<> Symlink(Task& task, GuestPtr<char> target, GuestPtr<char> path) {
  return Symlinkat(task, target, AT_FDCWD, path);
}

Result<> Linkat(Task& task, int from_dirfd, GuestPtr<char> from, int dirfd, GuestPtr<char> path,
                int flags) {
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return Errno{EINVAL};
  Path existing = TRY(ReadPath(task, from_dirfd, from, flags));
  existing.follow = (flags & AT_SYMLINK_FOLLOW) != 0;
  return MakeLink(task, existing, TRY(ReadPath(task, dirfd, path)));
}

Result<> Link(Task& task, GuestPtr<char> from, GuestPtr<char> path) {
  return Linkat(task, AT_FDCWD, from, AT_FDCWD, path, 0);
}

Result<> Renameat2(Task& task, int from_dirfd, GuestPtr<char> from, int to_dirfd, GuestPtr<char> to,
                   unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return Errno{EINVAL};
  const Path source = TRY(ReadPath(task, from_dirfd, from));
  return Rename(task, source, TRY(ReadPath(task, to_dirfd, to)), flags);
}

Result<> Renameat(Task& task, int from_dirfd, GuestPtr<char> from, int to_dirfd,
                  GuestPtr<char> to) {
  return Renameat2(task, from_dirfd, from, to_dirfd, to, 0);
}

Result<> RenameHere(Task& task, GuestPtr<char> from, GuestPtr<char> to) {
  return Renameat2(task, AT_FDCWD, from, AT_FDCWD, to, 0);
}

Result<size_t> Readlinkat(Task& task, int dirfd, GuestPtr<char> path, GuestAddr out, int room) {
  if (room <= 0) return Errno{EINVAL};
  const std::string text = TRY(ReadLink(task, TRY(ReadPath(task, dirfd, path))));
  const size_t size = std::min<size_t>(text.size(), room);
  TRY(task.memory().WriteBytes(out, text.data(), size));
  return size;
}

// The older layout keeps the type in an entry's last byte, and the name a byte earlier.
template <bool old_layout>
Result<size_t> Getdents(Task& task, int fd, GuestAddr out, unsigned room) {
  constexpr size_t kMaxBatch = 65536;
  constexpr size_t kNameOffset = offsetof(dirent64, d_name);
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  const size_t limit = std::min<size_t>(room, kMaxBatch);
  std::string batch;
  bool full = false;
  const auto append = [&](std::string_view name, ino_t inode, int type, off_t next) {
    const size_t size = (kNameOffset + name.size() + alignof(dirent64)) & ~(alignof(dirent64) - 1);
    full = batch.size() + size > limit;
    if (full) return false;
    batch.append(size, '\0');
    char* entry = batch.data() + batch.size() - size;
    const auto length = static_cast<uint16_t>(size);
    std::memcpy(entry + offsetof(dirent64, d_ino), &inode, sizeof inode);
    std::memcpy(entry + offsetof(dirent64, d_off), &next, sizeof next);
    std::memcpy(entry + offsetof(dirent64, d_reclen), &length, sizeof length);
    name.copy(entry + kNameOffset - old_layout, name.size());
    entry[old_layout ? size - 1 : offsetof(dirent64, d_type)] = static_cast<char>(type);
    return true;
  };
  TRY(file->ReadDirectory(task, limit, append));
  if (full && batch.empty()) return Errno{EINVAL};
  TRY(task.memory().WriteBytes(out, batch.data(), batch.size()));
  return batch.size();
}

Result<size_t> Getcwd(Task& task, GuestAddr out, size_t room) {
  const std::shared_ptr<File> cwd = TRY(FileAt(task, AT_FDCWD));
  const std::string name = NameFor(task, *cwd);
  if (TRY(cwd->Stat(task)).st_nlink == 0) return Errno{ENOENT};
  if (!name.starts_with('/') || name.size() >= PATH_MAX) return Errno{ENAMETOOLONG};
  if (name.size() >= room) return Errno{ERANGE};
  TRY(task.memory().WriteBytes(out, name.c_str(), name.size() + 1));
  return name.size() + 1;
}

Result<> Chdir(Task& task, GuestPtr<char> path) {
  return ChangeDirectory(task, TRY(ReadPath(task, AT_FDCWD, path)).text);
}

Result<> Fchdir(Task& task, int fd) {
  if (fd < 0) return Errno{EBADF};
  task.fs().SetCwd(TRY(EnterDirectory(task, TRY(FileAt(task, fd))->location())));
  return {};
}

Result<> Chroot(Task& task, GuestPtr<char> path) {
  auto root = TRY(EnterDirectory(task, TRY(Resolve(task, TRY(ReadPath(task, AT_FDCWD, path))))));
  if (!task.credentials().Can(CAP_SYS_CHROOT)) return Errno{EPERM};
  task.fs().SetRoot(std::move(root));
  return {};
}

Result<mode_t> Umask(Task& task, mode_t mask) { return task.fs().SetUmask(mask & ACCESSPERMS); }

const SyscallFamily kFamily("Names and directories",
                            {
                                SYSCALL(mkdir, Here<Mkdirat, GuestPtr<char>, mode_t>),
                                SYSCALL(mkdirat, Mkdirat),
                                SYSCALL(mknod, Here<Mknodat, GuestPtr<char>, uint16_t, unsigned>)
                                    .Partial("device nodes cannot be opened"),
                                SYSCALL(mknodat, Mknodat).Partial("device nodes cannot be opened"),
                                SYSCALL(unlink, Unlink<0>),
                                SYSCALL(rmdir, Unlink<AT_REMOVEDIR>),
                                SYSCALL(unlinkat, Unlinkat),
                                SYSCALL(symlink, Symlink),
                                SYSCALL(symlinkat, Symlinkat),
                                SYSCALL(link, Link),
                                SYSCALL(linkat, Linkat),
                                SYSCALL(rename, RenameHere),
                                SYSCALL(renameat, Renameat),
                                SYSCALL(renameat2, Renameat2).Partial("no RENAME_WHITEOUT"),
                                SYSCALL(readlink, Here<Readlinkat, GuestPtr<char>, GuestAddr, int>),
                                SYSCALL(readlinkat, Readlinkat),
                                SYSCALL(getdents, Getdents<true>),
                                SYSCALL(getdents64, Getdents<false>),
                                SYSCALL(getcwd, Getcwd),
                                SYSCALL(chdir, Chdir),
                                SYSCALL(fchdir, Fchdir),
                                SYSCALL(chroot, Chroot),
                                SYSCALL(umask, Umask),
                            });

}  // namespace
}  // namespace kvmsbx
