#include "daemon/linux/fs/names.h"

#include <sys/syscall.h>

#include <cstdio>

#include "daemon/linux/fs/io_signals.h"
#include "daemon/linux/fs/open.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

const Junction* JunctionAt(const Parent& parent) {
  const Junction* junction = parent.directory.junction;
  return junction ? junction->Child(parent.name) : nullptr;
}

Result<> CheckChange(Task& task, const Parent& parent) {
  TRY(CheckWritable(task, parent.directory, parent.name));
  if (!parent.directory.fd) return Errno{EACCES};
  TRY(CheckAccess(task, parent.directory, parent.inode, W_OK | X_OK));
  Observe(task, Vfs::Use::kWrite, parent.directory);
  return {};
}

// Gives what the name stands for now.
Result<Inode> CheckRemove(Task& task, const Parent& parent) {
  if (JunctionAt(parent) || !parent.directory.fd) {
    TRY(LookupChild(task, parent.directory, parent.name));
    TRY(CheckChange(task, parent));
    return Errno{EBUSY};
  }
  // Linux would say EROFS first. But what is read-only here seldom is where programs are tested,
  // and they expect to be able to remove a name that does not exist.
  const Inode victim = TRY(InspectHost(task, parent.fd(), parent.name.c_str()));
  TRY(CheckChange(task, parent));
  const Credentials& credentials = task.credentials();
  if ((parent.inode.status.st_mode & S_ISVTX) != 0 && !Owns(credentials, victim) &&
      !Owns(credentials, parent.inode)) {
    return Errno{EPERM};
  }
  return victim;
}

// `make` is the host call, given a directory, a name and a mode.
Result<> Create(Task& task, const Parent& parent, mode_t mode, dev_t device,
                absl::FunctionRef<int(int, const char*, mode_t)> make) {
  TRY(CheckCreate(task, parent, mode & S_IFMT));
  Attributes attributes = AttributesForNew(task, parent.inode, mode);
  attributes.device = device;
  TRY(HostResult(make(parent.fd(), parent.HostName().c_str(), attributes.HostMode())));
  Ownership& ownership = OwnershipOf(task);
  FileStatus status;
  if (ownership.MustRecord(attributes) &&
      fstatat(parent.fd(), parent.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      (status.st_mode & S_IFMT) == (attributes.HostMode() & S_IFMT)) {
    ownership.Created(status, attributes);
  }
  SendDirectoryNotices();
  return {};
}

Result<> CreateNode(Task& task, const Parent& parent, mode_t mode, dev_t device) {
  return Create(task, parent, mode, device,
                [](int fd, const char* name, mode_t host) { return mknodat(fd, name, host, 0); });
}

// A directory that moves to another parent has its ".." rewritten.
Result<> CheckMove(Task& task, const Parent& parent, const Inode& inode) {
  if (inode.type() != S_IFDIR) return {};
  return CheckAccess(task, TRY(LookupChild(task, parent.directory, parent.name)), inode, W_OK);
}

}  // namespace

Result<> CheckCreate(Task& task, const Parent& parent, mode_t type) {
  if (parent.special()) return Errno{EEXIST};
  const Junction* junction = JunctionAt(parent);
  // The host itself answers EEXIST where nothing else can be wrong.
  if (junction || !parent.directory.fd || !parent.directory.mount->writable ||
      !Permits(task, task.credentials(), parent.inode, W_OK)) {
    if (LookupChild(task, parent.directory, parent.name).ok()) return Errno{EEXIST};
  }
  if (junction && (junction->decides() || type != S_IFDIR)) {
    ReportDenial(task, "write", parent.directory, parent.name);
    return Errno{EACCES};
  }
  return CheckChange(task, parent);
}

Result<> MakeDirectory(Task& task, const Path& path, mode_t permissions) {
  return Create(task, TRY(ResolveParent(task, path)),
                S_IFDIR | (permissions & (ACCESSPERMS | S_ISVTX)), 0, mkdirat);
}

Result<> MakeNode(Task& task, const Path& path, mode_t mode, dev_t device) {
  const Parent parent = TRY(ResolveParent(task, path));
  if (!S_ISCHR(mode) && !S_ISBLK(mode)) return CreateNode(task, parent, mode, 0);
  if (!task.credentials().Can(CAP_MKNOD)) return Errno{EPERM};
  return CreateNode(task, parent, mode, device);
}

Result<> MakeSymlink(Task& task, const std::string& target, const Path& path) {
  if (target.empty()) return Errno{ENOENT};
  return Create(
      task, TRY(ResolveParent(task, path)), S_IFLNK | ACCESSPERMS, 0,
      [&](int fd, const char* name, mode_t) { return symlinkat(target.c_str(), fd, name); });
}

Result<> MakeLink(Task& task, const Path& existing, const Path& path) {
  const Location source = TRY(Resolve(task, existing));
  const Parent parent = TRY(ResolveParent(task, path));
  TRY(CheckCreate(task, parent, S_IFREG));
  if (!source.fd || source.mount->root != parent.directory.mount->root) return Errno{EXDEV};
  Observe(task, Vfs::Use::kWrite, source);
  TRY(HostResult(linkat(AT_FDCWD, HostFdPath(source.fd->get()).c_str(), parent.fd(),
                        parent.HostName().c_str(), AT_SYMLINK_FOLLOW)));
  return {};
}

Result<> RemoveName(Task& task, const Path& path, bool directory) {
  const Parent parent = TRY(ResolveParent(task, path));
  if (parent.special()) {
    if (!directory) return Errno{EISDIR};
    return Errno{parent.name == "." ? EINVAL : parent.name == ".." ? ENOTEMPTY : EBUSY};
  }
  const Inode victim = TRY(CheckRemove(task, parent));
  TRY(HostResult(unlinkat(parent.fd(), parent.HostName().c_str(), directory ? AT_REMOVEDIR : 0)));
  OwnershipOf(task).Unlinked(victim);
  SendDirectoryNotices();
  return {};
}

Result<> Rename(Task& task, const Path& from, const Path& to, unsigned flags) {
  const Parent source = TRY(ResolveParent(task, from));
  const Parent target = TRY(ResolveParent(task, to));
  if (source.directory.mount != target.directory.mount) return Errno{EXDEV};
  if (source.special()) return Errno{EBUSY};
  if (target.special()) return Errno{(flags & RENAME_NOREPLACE) != 0 ? EEXIST : EBUSY};
  const Inode moved = TRY(CheckRemove(task, source));
  const Result<Inode> replaced = CheckRemove(task, target);
  if (!replaced.ok()) {
    if (!replaced.Is(ENOENT)) return replaced.error();
    // As for a file: a directory could bring things in under a rule that hides them.
    TRY(CheckCreate(task, target, S_IFREG));
  }
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  if (FileId::Of(source.inode.status) != FileId::Of(target.inode.status)) {
    TRY(CheckMove(task, source, moved));
    if (exchange && replaced.ok()) TRY(CheckMove(task, target, *replaced));
  }
  // With no flags, glibc would make a call that is not on the monitor's list.
  TRY(HostResult(syscall(SYS_renameat2, source.fd(), source.HostName().c_str(), target.fd(),
                         target.HostName().c_str(), flags)));
  if (replaced.ok() && !exchange && FileId::Of(replaced->status) != FileId::Of(moved.status)) {
    OwnershipOf(task).Unlinked(*replaced);
  }
  SendDirectoryNotices();
  return {};
}

Result<SocketNode> CreateSocketNode(Task& task, std::string_view path) {
  const Parent parent = TRY(ResolveParent(task, {.text = std::string(path)}));
  const Result<> made = CreateNode(task, parent, S_IFSOCK | ACCESSPERMS, 0);
  if (made.Is(EEXIST)) return Errno{EADDRINUSE};
  TRY(made);
  const Location location = TRY(LookupChild(task, parent.directory, parent.name));
  return SocketNode{.id = FileId::Of(TRY(Inspect(task, location)).status), .fd = location.fd};
}

Result<SocketNode> FindSocketNode(Task& task, std::string_view path) {
  const Location location = TRY(Resolve(task, {.text = std::string(path)}));
  const Inode inode = TRY(Inspect(task, location));
  if (!Permits(task, task.credentials(), inode, W_OK)) return Errno{EACCES};
  if (inode.type() != S_IFSOCK || !location.fd) return Errno{ECONNREFUSED};
  TRY(CheckSpecialFile(task, location, inode, W_OK));
  Observe(task, Vfs::Use::kWrite, location);
  return SocketNode{.id = FileId::Of(inode.status),
                    .fd = location.fd,
                    .granted_by_host = location.mount->root_type == S_IFSOCK};
}

}  // namespace kvmsbx
