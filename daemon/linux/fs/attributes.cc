#include "daemon/linux/fs/attributes.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <climits>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/io_signals.h"
#include "daemon/linux/fs/node.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr auto kKeep = static_cast<uint32_t>(-1);
constexpr long kStatfsFlagsValid = 0x20;  // ST_VALID, which glibc keeps to itself.

statx_timestamp ToExtended(const timespec& time) {
  return {.tv_sec = time.tv_sec, .tv_nsec = static_cast<uint32_t>(time.tv_nsec)};
}

// Sets the fields that the guest sees otherwise than the host does.
void CopyOwnership(const FileStatus& status, ExtendedStatus& extended) {
  extended.stx_uid = status.st_uid;
  extended.stx_gid = status.st_gid;
  extended.stx_mode = static_cast<uint16_t>(status.st_mode);
  extended.stx_rdev_major = major(status.st_rdev);
  extended.stx_rdev_minor = minor(status.st_rdev);
}

ExtendedStatus ToExtended(const FileStatus& status) {
  ExtendedStatus extended = {};
  extended.stx_mask = STATX_BASIC_STATS;
  extended.stx_blksize = static_cast<uint32_t>(status.st_blksize);
  extended.stx_nlink = static_cast<uint32_t>(status.st_nlink);
  extended.stx_ino = status.st_ino;
  extended.stx_size = status.st_size;
  extended.stx_blocks = status.st_blocks;
  extended.stx_atime = ToExtended(status.st_atim);
  extended.stx_ctime = ToExtended(status.st_ctim);
  extended.stx_mtime = ToExtended(status.st_mtim);
  extended.stx_dev_major = major(status.st_dev);
  extended.stx_dev_minor = minor(status.st_dev);
  CopyOwnership(status, extended);
  return extended;
}

Result<ExtendedStatus> StatHostExtended(Task& task, int fd, const char* path, unsigned mask) {
  ExtendedStatus extended;
  TRY(HostResult(
      statx(fd, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, mask | STATX_BASIC_STATS, &extended)));
  FileStatus status = {};
  status.st_dev = makedev(extended.stx_dev_major, extended.stx_dev_minor);
  status.st_rdev = makedev(extended.stx_rdev_major, extended.stx_rdev_minor);
  status.st_ino = extended.stx_ino;
  status.st_nlink = extended.stx_nlink;
  status.st_mode = extended.stx_mode;
  status.st_uid = extended.stx_uid;
  status.st_gid = extended.stx_gid;
  CopyOwnership(OwnershipOf(task).Translate(status).status, extended);
  // The host's mount ids are not those of the guest's /proc/self/mountinfo.
  extended.stx_mask &= ~STATX_MNT_ID;
  extended.stx_mnt_id = 0;
  return extended;
}

Result<> Store(Task& task, const Location& location, const Inode& inode, Attributes attributes) {
  if (location.node) {
    return location.node->SetAttributes(task, attributes.mode & kPermissionBits, attributes.uid,
                                        attributes.gid);
  }
  attributes.device = inode.status.st_rdev;
  TRY(OwnershipOf(task).Change(HostFdOf(location), inode, attributes));
  SendDirectoryNotices();
  return {};
}

}  // namespace

Result<FileStatus> StatPath(Task& task, const Path& path) {
  if (path.text.empty() && path.allow_empty) return TRY(FileAt(task, path.dirfd))->Stat(task);
  FileStatus status;
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    status = TRY(InspectHost(task, directory.fd->get(), rest)).status;
    return S_ISLNK(status.st_mode) && path.follow ? Errno{ELOOP} : Result<>();
  };
  const std::optional<Location> location = TRY(Walk(task, path, step));
  return location ? TRY(Inspect(task, *location)).status : status;
}

Result<ExtendedStatus> StatPathExtended(Task& task, const Path& path, unsigned mask) {
  mask &= STATX_BTIME | STATX_DIOALIGN;
  ExtendedStatus extended;
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    extended = TRY(StatHostExtended(task, directory.fd->get(), rest, mask));
    return S_ISLNK(extended.stx_mode) && path.follow ? Errno{ELOOP} : Result<>();
  };
  const std::optional<Location> location = TRY(Walk(task, path, step));
  if (!location) return extended;
  if (location->fd) return StatHostExtended(task, location->fd->get(), "", mask);
  return ToExtended(TRY(Inspect(task, *location)).status);
}

Result<FilesystemStatus> StatFilesystem(const Location& location) {
  FilesystemStatus status = {};
  if (location.node) {
    status.f_type = location.node->FilesystemType();
    status.f_bsize = status.f_frsize = kPageSize;
    status.f_namelen = NAME_MAX;
  } else {
    TRY(HostResult(fstatfs(HostFdOf(location), &status)));
  }
  status.f_flags &= ST_NOSUID | ST_NODEV | ST_NOATIME | ST_NODIRATIME | ST_RELATIME;
  status.f_flags |= kStatfsFlagsValid;
  if (location.mount && !location.mount->writable) status.f_flags |= ST_RDONLY;
  return status;
}

Result<std::string> ReadLink(Task& task, Path path) {
  path.follow = false;
  path.allow_empty = true;
  Result<std::string> text = Errno{EINVAL};
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    text = ReadHostLink(directory.fd->get(), rest);
    return text.Is(EINVAL) ? Errno::kNone : text.error();
  };
  if (const std::optional<Location> location = TRY(Walk(task, path, step))) {
    text = LinkText(task, *location);
  }
  return text.Is(EINVAL) && path.text.empty() ? Errno{ENOENT} : text;
}

Result<> TestAccess(Task& task, Path path, int mask, bool effective_ids) {
  Credentials credentials = task.credentials();
  if (!effective_ids) {
    credentials.uid.filesystem = credentials.uid.real;
    credentials.gid.filesystem = credentials.gid.real;
    credentials.effective = credentials.uid.real == 0 ? credentials.permitted : 0;
  }
  path.credentials = &credentials;

  const auto test = [&](const Location& base, const char* rest, const Inode& inode) -> Result<> {
    const bool stored =
        inode.type() == S_IFREG || inode.type() == S_IFDIR || inode.type() == S_IFLNK;
    if ((mask & W_OK) != 0 && stored && base.mount && !base.mount->writable) return Errno{EROFS};
    if (!Permits(task, credentials, inode, mask)) return Errno{EACCES};
    const int host_mask = inode.type() == S_IFDIR ? mask : mask & ~X_OK;
    if (!base.fd || inode.ours || host_mask == 0) return {};
    TRY(HostResult(
        faccessat(base.fd->get(), rest, host_mask, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)));
    return {};
  };
  Result<> verdict;
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    const Inode inode = TRY(InspectHost(task, directory.fd->get(), rest));
    if (inode.type() == S_IFLNK && path.follow) return Errno{ELOOP};
    verdict = test(directory, rest, inode);
    return {};
  };
  const std::optional<Location> location = TRY(Walk(task, path, step));
  return location ? test(*location, "", TRY(Inspect(task, *location))) : verdict;
}

Result<> CheckChangeable(Task& task, const Location& location) {
  if (location.file && FileHooks::Has(*location.file, FileHooks::kAdopted)) return Errno{EPERM};
  TRY(CheckWritable(task, location));
  Observe(task, Vfs::Use::kWrite, location);
  return {};
}

Result<> ChangeMode(Task& task, const Location& location, mode_t permissions) {
  const Inode inode = TRY(Inspect(task, location));
  if (inode.type() == S_IFLNK) return Errno{EOPNOTSUPP};
  TRY(CheckChangeable(task, location));
  const Credentials& credentials = task.credentials();
  if (!Owns(credentials, inode)) return Errno{EPERM};
  const FileStatus& status = inode.status;
  if (!credentials.InGroup(status.st_gid) && !credentials.Can(CAP_FSETID)) permissions &= ~S_ISGID;
  return Store(task, location, inode,
               {status.st_uid, status.st_gid, inode.type() | (permissions & kPermissionBits)});
}

Result<> ChangeOwner(Task& task, const Location& location, uid_t uid, gid_t gid) {
  const Inode inode = TRY(Inspect(task, location));
  const FileStatus& status = inode.status;
  Attributes wanted = {uid == kKeep ? status.st_uid : uid, gid == kKeep ? status.st_gid : gid,
                       status.st_mode};
  if (inode.type() != S_IFDIR) {
    wanted.mode &= ~((wanted.mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID);
  }
  const Credentials& credentials = task.credentials();
  // Container entry points give their stdio away before they drop privileges. Any guest can use it.
  if (location.file && FileHooks::Has(*location.file, FileHooks::kAdopted) &&
      credentials.Can(CAP_CHOWN)) {
    return {};
  }
  TRY(CheckChangeable(task, location));
  if (uid == kKeep && gid == kKeep && wanted.mode == status.st_mode) return {};
  if (!credentials.Can(CAP_CHOWN) &&
      (credentials.uid.filesystem != status.st_uid || wanted.uid != status.st_uid ||
       (wanted.gid != status.st_gid && !credentials.InGroup(wanted.gid)))) {
    return Errno{EPERM};
  }
  return Store(task, location, inode, wanted);
}

Result<> ChangeTimes(Task& task, const Location& location, const std::array<timespec, 2>& times) {
  const Inode inode = TRY(Inspect(task, location));
  TRY(CheckChangeable(task, location));
  if (!Owns(task.credentials(), inode)) {
    if (times[0].tv_nsec != UTIME_NOW || times[1].tv_nsec != UTIME_NOW) return Errno{EPERM};
    if (!Permits(task, task.credentials(), inode, W_OK)) return Errno{EACCES};
  }
  // Virtual files keep no times, but `touch /dev/null` is expected to work.
  if (!inode.on_host) return {};
  TRY(HostResult(utimensat(AT_FDCWD, HostFdPath(HostFdOf(location)).c_str(), times.data(), 0)));
  return {};
}

}  // namespace kvmsbx
