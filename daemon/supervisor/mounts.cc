#include "daemon/supervisor/mounts.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <mntent.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <climits>
#include <cstring>

#include "base/kernel_files.h"

namespace kvmsbx {
namespace {

// Scratch space covers a directory of /proc, because no rule can have its source there.
constexpr char kScratch[] = "/proc/fs";
// Older kernels mount only on what is attached, so masks are put on here.
constexpr char kWorkbench[] = "/proc/fs/workbench";
constexpr char kEmptyDirectory[] = "/proc/fs/empty";
constexpr char kEmptyFile[] = "/proc/fs/empty-file";
// What an inode and its name cost the kernel.
constexpr uint64_t kInodeBytes = 1024;

UniqueFd OpenPath(int directory, const char* path, uint64_t resolve) {
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = resolve | RESOLVE_NO_SYMLINKS};
  return UniqueFd(static_cast<int>(syscall(SYS_openat2, directory, path, &how, sizeof how)));
}

absl::StatusOr<UniqueFd> Clone(int directory, const char* path) {
  UniqueFd tree(open_tree(directory, path,
                          OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH));
  if (!tree.valid()) return ErrnoStatus("open_tree");
  return tree;
}

absl::Status Restrict(const UniqueFd& tree, uint64_t attributes) {
  mount_attr change{.attr_set = attributes | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOSYMFOLLOW,
                    .propagation = MS_PRIVATE};
  if (mount_setattr(tree.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) != 0) {
    return ErrnoStatus("mount_setattr");
  }
  return absl::OkStatus();
}

absl::Status Attach(const UniqueFd& tree, int directory, const char* path) {
  if (move_mount(tree.get(), "", directory, path,
                 MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) != 0) {
    return ErrnoStatus("move_mount");
  }
  return absl::OkStatus();
}

absl::Status Mask(const UniqueFd& tree, const std::string& path) {
  const UniqueFd target = OpenPath(tree.get(), path.c_str() + 1, RESOLVE_BENEATH);
  // The Linux layer keeps a name that is not there yet from being made. A link gives nothing away.
  if (!target.valid() &&
      (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES)) {
    return absl::OkStatus();
  }
  struct stat status;
  if (!target.valid() || fstat(target.get(), &status) != 0) return ErrnoStatus(path);
  const UniqueFd cover =
      TRY_STATUS(Clone(AT_FDCWD, S_ISDIR(status.st_mode) ? kEmptyDirectory : kEmptyFile));
  RETURN_IF_ERROR(Restrict(cover, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV));
  return Attach(cover, target.get(), "");
}

absl::StatusOr<UniqueFd> Masked(const UniqueFd& tree, const std::vector<std::string>& masks) {
  RETURN_IF_ERROR(Attach(tree, AT_FDCWD, kWorkbench));
  const absl::Cleanup clear = [] { umount2(kWorkbench, MNT_DETACH); };
  for (const std::string& path : masks) RETURN_IF_ERROR(Mask(tree, path));
  return Clone(tree.get(), "");
}

}  // namespace

absl::StatusOr<UniqueFd> OpenWithoutLinks(const std::string& path) {
  UniqueFd fd = OpenPath(AT_FDCWD, path.c_str(), 0);
  if (!fd.valid()) return absl::Status(absl::ErrnoToStatusCode(errno), strerror(errno));
  return fd;
}

absl::StatusOr<Mounter> Mounter::Create(Identity& identity) {
  if (mount("scratch", kScratch, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") != 0 ||
      mkdir(kWorkbench, 0700) != 0 || mkdir(kEmptyDirectory, 0555) != 0 ||
      mknod(kEmptyFile, S_IFREG | 0444, 0) != 0) {
    return ErrnoStatus("cannot mount scratch space");
  }
  return Mounter(identity);
}

absl::StatusOr<UniqueFd> Mounter::Grant(const UniqueFd& source, const Options& options) {
  struct stat top;
  struct statfs filesystem;
  if (fstat(source.get(), &top) != 0 || fstatfs(source.get(), &filesystem) != 0) {
    return ErrnoStatus("stat");
  }
  if (filesystem.f_type == PROC_SUPER_MAGIC) {
    return absl::InvalidArgumentError("the host's /proc is never shown");
  }
  UniqueFd tree = TRY_STATUS(Clone(source.get(), ""));
  const bool device = S_ISCHR(top.st_mode) || S_ISBLK(top.st_mode);
  RETURN_IF_ERROR(
      Restrict(tree, (options.writable ? 0 : MOUNT_ATTR_RDONLY) | (device ? 0 : MOUNT_ATTR_NODEV)));
  if (options.as_owner && identity_.separate()) {
    RETURN_IF_ERROR(MapOwner(tree, top, options.writable));
  }
  if (options.masks.empty() || !S_ISDIR(top.st_mode)) return tree;
  return Masked(tree, options.masks);
}

absl::Status Mounter::MapOwner(const UniqueFd& tree, const struct stat& top, bool writable) {
  const int mapping = TRY_STATUS(identity_.IdMapping(top.st_uid, top.st_gid));
  mount_attr change{.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = static_cast<uint64_t>(mapping)};
  // One mount beneath that cannot be mapped need not spoil the top.
  for (const unsigned depth : {AT_RECURSIVE, 0}) {
    if (mount_setattr(tree.get(), "", AT_EMPTY_PATH | depth, &change, sizeof change) == 0) {
      return absl::OkStatus();
    }
  }
  if (top.st_mode & (writable ? S_IWOTH : S_IROTH)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "a root daemon's sandboxes are not root, and this file system has no id-mapped mounts; make "
      "it ",
      writable ? "writable" : "readable", " by others, or run kvmsbx as its owner"));
}

std::string Mounter::NewName() { return absl::StrCat(kScratch, "/", names_++); }

absl::StatusOr<std::string> Mounter::NewDirectory(mode_t mode) {
  std::string path = NewName();
  if (mkdir(path.c_str(), mode) != 0 ||
      chown(path.c_str(), identity_.uid(), identity_.gid()) != 0) {
    return ErrnoStatus("scratch space");
  }
  return path;
}

absl::StatusOr<std::string> Mounter::NewFile(absl::string_view content) {
  std::string path = NewName();
  if (mknod(path.c_str(), S_IFREG | 0644, 0) != 0 ||
      chown(path.c_str(), identity_.uid(), identity_.gid()) != 0) {
    return ErrnoStatus("scratch space");
  }
  RETURN_IF_ERROR(WriteKernelFile(path, content));
  return path;
}

absl::StatusOr<std::string> Mounter::NewOverlay(const UniqueFd& lower) {
  struct stat top;
  if (fstat(lower.get(), &top) != 0) return ErrnoStatus("stat");
  if (!S_ISDIR(top.st_mode)) return absl::InvalidArgumentError("an overlay needs a directory");
  const std::string upper = TRY_STATUS(NewDirectory((top.st_mode & 01777) | S_IRWXU));
  const std::string work = TRY_STATUS(NewDirectory(0700));
  std::string merged = TRY_STATUS(NewDirectory(0700));
  const UniqueFd layer = TRY_STATUS(Grant(lower, {.as_owner = true}));
  RETURN_IF_ERROR(Attach(layer, AT_FDCWD, kWorkbench));
  const absl::Cleanup clear = [] { umount2(kWorkbench, MNT_DETACH); };
  const std::string options =
      absl::StrCat("lowerdir=", kWorkbench, ",upperdir=", upper, ",workdir=", work,
                   identity_.separate() ? "" : ",userxattr");
  if (mount("overlay", merged.c_str(), "overlay", 0, options.c_str()) != 0) {
    return ErrnoStatus("cannot mount an overlay (it needs overlayfs, and no mounts beneath it)");
  }
  return merged;
}

absl::Status Mounter::LimitScratch(uint64_t bytes) {
  bytes = std::min(bytes, uint64_t{1} << 44);
  const std::string options = absl::StrCat("size=", bytes, ",nr_inodes=", bytes / kInodeBytes);
  if (mount(nullptr, kScratch, nullptr, MS_REMOUNT | MS_NOSUID | MS_NODEV, options.c_str()) != 0) {
    return ErrnoStatus("cannot fit scratch space into the memory limit");
  }
  return absl::OkStatus();
}

uint64_t Mounter::ScratchBytes() {
  struct statfs space {};
  statfs(kScratch, &space);
  return (space.f_blocks - space.f_bfree) * space.f_bsize +
         (space.f_files - space.f_ffree) * kInodeBytes;
}

absl::StatusOr<std::vector<std::string>> ProcMounts() {
  FILE* table = setmntent("/proc/self/mounts", "re");
  if (table == nullptr) return ErrnoStatus("/proc/self/mounts");
  std::vector<std::string> paths;
  std::string buffer(4 * PATH_MAX, '\0');
  mntent entry;
  while (getmntent_r(table, &entry, buffer.data(), static_cast<int>(buffer.size())) != nullptr) {
    if (strcmp(entry.mnt_type, "proc") == 0) paths.emplace_back(entry.mnt_dir);
  }
  endmntent(table);
  return paths;
}

}  // namespace kvmsbx
