#include "daemon/linux/fs/open.h"

#include "daemon/linux/fs/directory.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/leases.h"
#include "daemon/linux/fs/names.h"
#include "daemon/linux/fs/open_files.h"
#include "daemon/linux/fs/pipe.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

using FileResult = Result<std::shared_ptr<File>>;

constexpr int kMaxCreateAttempts = 40;

bool IsTemporary(int flags) { return (flags & O_TMPFILE) == O_TMPFILE; }

int AccessMask(int flags) {
  const int mode = flags & O_ACCMODE;
  return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY || (flags & O_TRUNC) != 0 ? W_OK : 0);
}

// Wraps a regular file or directory that the host has opened.
std::shared_ptr<File> Wrap(UniqueFd fd, const Inode& inode, Location location, int flags) {
  std::shared_ptr<File> file;
  if (inode.type() == S_IFDIR) {
    file = std::make_shared<Directory>(flags | kLargeFile, std::move(fd));
  } else {
    file = std::make_shared<HostFile>(flags, std::move(fd), FileId::Of(inode.status));
  }
  OpenFiles::Add(*file, std::move(location));
  return file;
}

// An O_PATH file. The location may borrow the host object of an open file, which must stay free to
// close or to follow a new view.
FileResult Hold(Location location, int flags) {
  if (location.fd && (fcntl(location.fd->get(), F_GETFL) & O_PATH) == 0) {
    location.fd = std::make_shared<UniqueFd>(TRY(ReopenHost(location.fd->get(), O_PATH)));
  }
  return OpenPath(std::move(location), flags);
}

FileResult OpenSpecial(Task& task, const Location& location, const Inode& inode, int flags) {
  if (inode.type() == S_IFSOCK) return Errno{ENXIO};
  TRY(CheckSpecialFile(task, location, inode, AccessMask(flags)));
  if (inode.type() == S_IFIFO)
    return Pipe::OpenFifo(task, location, FileId::Of(inode.status), flags);
  if (inode.made_by_guest) return Errno{EACCES};  // As on a nodev mount.

  return std::make_shared<HostStream>(
      flags, TRY(ReopenHost(location.fd->get(), (flags & O_ACCMODE) | O_NONBLOCK)));
}

FileResult OpenExisting(Task& task, Location location, int flags) {
  const Inode inode = TRY(Inspect(task, location));
  const bool directory = inode.type() == S_IFDIR;
  if ((flags & O_DIRECTORY) != 0 && !directory) return Errno{ENOTDIR};
  if ((flags & O_PATH) != 0) return Hold(std::move(location), flags);
  if (inode.type() == S_IFLNK) return Errno{ELOOP};
  const int mask = AccessMask(flags);
  if (directory && ((mask & W_OK) != 0 || (flags & O_CREAT) != 0)) return Errno{EISDIR};
  if (location.file) return location.file->Reopen(task, flags);
  TRY(CheckAccess(task, location, inode, mask));
  if ((flags & O_NOATIME) != 0 && !Owns(task.credentials(), inode)) return Errno{EPERM};
  Observe(task, (mask & W_OK) != 0 ? Vfs::Use::kWrite : Vfs::Use::kRead, location);

  if (location.fd && (directory || inode.type() == S_IFREG)) {
    if ((mask & W_OK) != 0) TRY(HostFile::CheckNotProgram(FileId::Of(inode.status)));
    const int host_flags = flags & (kHostOpenFlags | O_TRUNC) & ~(inode.ours ? 0 : O_NOATIME);
    UniqueFd fd =
        TRY(ReopenPastLeases(task, location.fd->get(), host_flags, (flags & O_NONBLOCK) == 0));
    return Wrap(std::move(fd), inode, std::move(location), flags);
  }
  std::shared_ptr<File> file;
  if (directory) {
    file = std::make_shared<Directory>(flags | kLargeFile);
  } else {
    file = TRY(location.node ? location.node->Open(task, flags | kLargeFile)
                             : OpenSpecial(task, location, inode, flags));
  }
  OpenFiles::Add(*file, std::move(location));
  return file;
}

// The commonest open, in two host calls. Null if the object needs the full procedure.
FileResult OpenForReading(Task& task, const Path& path, int flags) {
  std::shared_ptr<File> file;
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    // Even to open a FIFO and close it again would let a waiting writer go on.
    if (directory.mount->likely_has_fifos && !directory.mount->scratch &&
        (flags & O_DIRECTORY) == 0 &&
        TRY(InspectHost(task, directory.fd->get(), rest)).type() == S_IFIFO) {
      return {};
    }
    const int host_flags = (flags & (kHostOpenFlags | O_DIRECTORY)) | O_NONBLOCK | O_NOCTTY;
    Result<UniqueFd> fd = OpenBeneath(directory.fd->get(), rest, host_flags);
    if (fd.Is(ENOENT) || (fd.Is(ELOOP) && path.follow)) return fd.error();
    if (!fd.ok()) return {};
    const Inode inode = TRY(InspectHost(task, fd->get()));
    if ((inode.type() == S_IFREG || inode.type() == S_IFDIR) &&
        Permits(task, task.credentials(), inode, R_OK)) {
      Observe(task, Vfs::Use::kRead, directory, rest);
      file = Wrap(*std::move(fd), inode, {.mount = directory.mount}, flags);
    }
    return {};
  };
  std::optional<Location> location = TRY(Walk(task, path, step));
  if (location) return OpenExisting(task, *std::move(location), flags);
  return file;
}

// Makes `name` in a directory, or with O_TMPFILE a file with no name.
FileResult CreateIn(Task& task, const Location& directory, const Inode& directory_inode,
                    const char* name, int flags, mode_t mode) {
  const Attributes attributes = AttributesForNew(task, directory_inode, S_IFREG | mode);
  const int how = IsTemporary(flags) ? flags & (O_TMPFILE | O_EXCL) : O_CREAT | O_EXCL;
  UniqueFd fd = TRY(OpenBeneath(directory.fd->get(), name, (flags & kHostOpenFlags) | how,
                                attributes.HostMode() & kPermissionBits));
  FileStatus status;
  TRY(HostResult(fstat(fd.get(), &status)));
  const Inode inode = OwnershipOf(task).Created(status, attributes);
  return Wrap(std::move(fd), inode, {.mount = directory.mount}, flags);
}

FileResult CreateTemporary(Task& task, const Path& path, int flags, mode_t mode) {
  const Location directory = TRY(Resolve(task, path));
  const Inode inode = TRY(Inspect(task, directory));
  if (inode.type() != S_IFDIR) return Errno{ENOTDIR};
  TRY(CheckAccess(task, directory, inode, W_OK | X_OK));
  if (!directory.fd) return Errno{EOPNOTSUPP};
  Observe(task, Vfs::Use::kWrite, directory);
  return CreateIn(task, directory, inode, ".", flags, mode);
}

FileResult OpenOrCreate(Task& task, Path path, int flags, mode_t mode) {
  const bool exclusive = (flags & O_EXCL) != 0;
  Location link_directory;
  for (int attempt = 0; attempt < kMaxCreateAttempts; ++attempt) {
    if (!exclusive && !path.text.ends_with('/')) {
      path.creating = true;
      Result<Location> existing = Resolve(task, path);
      path.creating = false;
      if (!existing.Is(ENOENT)) return OpenExisting(task, TRY(std::move(existing)), flags);
    }
    const Parent parent = TRY(ResolveParent(task, path));
    if (parent.trailing_slash) return Errno{EISDIR};
    const Result<> allowed = CheckCreate(task, parent, S_IFREG);
    FileResult file = allowed.ok() ? CreateIn(task, parent.directory, parent.inode,
                                              parent.name.c_str(), flags, mode)
                                   : allowed.error();
    if (!file.Is(EEXIST) || exclusive) return file;
    if (parent.special()) return Errno{EISDIR};

    // Someone else has just made it, or it is a link to nothing, whose target is to be made.
    const Result<Location> child = LookupChild(task, parent.directory, parent.name);
    Result<std::string> target = child.ok() ? LinkText(task, *child) : child.error();
    if (!target.ok() || !path.follow) continue;
    if (path.resolve != 0) return Errno{ENOENT};
    link_directory = parent.directory;
    path.start = &link_directory;
    path.text = *std::move(target);
  }
  return Errno{ELOOP};
}

}  // namespace

FileResult Open(Task& task, Path path, int flags, mode_t mode) {
  path.follow = (flags & O_NOFOLLOW) == 0;
  if (IsTemporary(flags)) return CreateTemporary(task, path, flags, mode);
  if ((flags & O_CREAT) != 0) return OpenOrCreate(task, std::move(path), flags, mode);
  if ((flags & (O_ACCMODE | O_TRUNC | O_PATH | O_NOATIME)) == O_RDONLY) {
    if (std::shared_ptr<File> file = TRY(OpenForReading(task, path, flags))) return file;
  }
  return OpenExisting(task, TRY(Resolve(task, path)), flags);
}

FileResult OpenAt(Task& task, int dirfd, std::string_view path, int flags, mode_t mode,
                  uint64_t resolve) {
  return Open(task, {.text = std::string(path), .dirfd = dirfd, .resolve = resolve}, flags, mode);
}

FileResult OpenExecutable(Task& task, int dirfd, std::string_view path, int at_flags) {
  Location location = TRY(Resolve(task, {.text = std::string(path),
                                         .dirfd = dirfd,
                                         .follow = (at_flags & AT_SYMLINK_NOFOLLOW) == 0,
                                         .allow_empty = (at_flags & AT_EMPTY_PATH) != 0}));
  const Inode inode = TRY(Inspect(task, location));
  if (inode.type() == S_IFLNK) return Errno{ELOOP};
  if (inode.type() != S_IFREG || location.node || !Permits(task, task.credentials(), inode, X_OK)) {
    return Errno{EACCES};
  }
  if (location.file) return location.file->Reopen(task, O_RDONLY);
  MakeHostAllow(task, location, inode, R_OK);
  Observe(task, Vfs::Use::kRead, location);
  auto file = std::make_shared<HostFile>(O_RDONLY,
                                         TRY(ReopenHost(location.fd->get(), O_RDONLY | O_NONBLOCK)),
                                         FileId::Of(inode.status));
  file->MarkAsProgram();
  OpenFiles::Add(*file, std::move(location));
  return file;
}

FileResult EnterDirectory(Task& task, const Location& location) {
  const Inode inode = TRY(Inspect(task, location));
  if (inode.type() != S_IFDIR) return Errno{ENOTDIR};
  TRY(CheckAccess(task, location, inode, X_OK));
  return Hold(location, O_PATH);
}

Result<> ChangeDirectory(Task& task, std::string_view path) {
  task.fs().SetCwd(TRY(EnterDirectory(task, TRY(Resolve(task, {.text = std::string(path)})))));
  return {};
}

Result<> CheckSpecialFile(Task& task, const Location& location, const Inode& inode, int mask) {
  const Mount& mount = *location.mount;
  if (inode.made_by_guest || mount.scratch) return {};
  if (mount.root_type != S_IFDIR) {
    // A read-only mount on the host does not stop writes to these.
    return (mask & W_OK) != 0 ? CheckWritable(task, location) : Result<>();
  }
  ReportDenial(task, inode.type() == S_IFSOCK ? "connect" : "open", location);
  return Errno{EACCES};
}

}  // namespace kvmsbx
