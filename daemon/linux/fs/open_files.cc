#include "daemon/linux/fs/open_files.h"

#include <absl/synchronization/mutex.h>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/locks.h"
#include "daemon/linux/fs/node.h"
#include "daemon/linux/fs/view.h"

namespace kvmsbx {
namespace {

ABSL_CONST_INIT absl::Mutex list_mutex(absl::kConstInit);
File* first_file ABSL_GUARDED_BY(list_mutex) = nullptr;

constexpr std::string_view kDeleted = " (deleted)";

}  // namespace

void OpenFiles::Add(File& file, Location location) {
  if (file.location_.mount) return;  // A device gave out a file that was open already.
  if (!file.path_only()) location.fd = nullptr;
  file.location_ = std::move(location);
  if (!file.location_.mount) return;
  FileHooks::Set(file, FileHooks::kListed);
  absl::MutexLock lock(&list_mutex);
  file.next_ = std::exchange(first_file, &file);
  if (file.next_) file.next_->previous_ = &file;
}

void OpenFiles::Remove(File& file) {
  if (!FileHooks::Has(file, FileHooks::kListed)) return;
  absl::MutexLock lock(&list_mutex);
  (file.previous_ ? file.previous_->next_ : first_file) = file.next_;
  if (file.next_) file.next_->previous_ = file.previous_;
}

// A listed file may be half destroyed, so nothing from here on calls a virtual method of one.
void OpenFiles::Rebind(const View& view) {
  std::vector<Location> old;  // Dropped after the lock, since a node may hold files.
  absl::MutexLock lock(&list_mutex);
  for (File* file = first_file; file; file = file->next_) {
    old.push_back(file->location_);
    RebindOne(*file, view);
  }
}

void OpenFiles::RebindOne(File& file, const View& view) {
  Location& location = file.location_;
  if (file.revoked()) {
    const std::string path = location.path;
    if (!path.empty() && RebindDirectory(file, path, view)) file.revoked_ = false;
    return;
  }
  const int fd = location.fd ? location.fd->get() : file.host_fd();
  FileStatus status = {};
  Result<std::string> path = PathOf(location, fd);
  if (!path.ok() || (!location.node && fstat(fd, &status) != 0)) return Revoke(file, "");
  if (!location.node && path->ends_with(kDeleted) && !view.Shows(*path, FileId::Of(status))) {
    path->resize(path->size() - kDeleted.size());
    status.st_nlink = 0;
  }

  Location cover = view.Cover(*path);
  const Mount& before = *location.mount;
  const bool same_mount = cover.mount->kind == before.kind && cover.mount->path == before.path &&
                          cover.mount->root == before.root && !before.is_hidden();
  const bool directory = S_ISDIR(location.node ? location.node->Type() : status.st_mode);
  if (same_mount && (cover.mount->writable || !file.writable())) {
    location.mount = std::move(cover.mount);
    location.junction = cover.junction;
  } else if (directory) {
    if (!RebindDirectory(file, *path, view)) Revoke(file, *path);
  } else if (location.node || !RebindHostFile(file, *path, status, view)) {
    Revoke(file, "");
  }
}

// Lookups start at a directory, so it must move to the new mount.
bool OpenFiles::RebindDirectory(File& file, const std::string& path, const View& view) {
  Result<Location> found = view.Reach(path);
  if (!found.ok()) return false;
  if (found->node) {
    if (found->node->Type() != S_IFDIR) return false;
    file.host_fd_.Reset();
  } else {
    const int flags = O_DIRECTORY | (file.path_only() ? O_PATH : O_RDONLY);
    Result<UniqueFd> fd = ReopenHost(found->fd->get(), flags);
    if (!fd.ok()) return false;
    if (!file.path_only()) {
      lseek(fd->get(), lseek(file.host_fd(), 0, SEEK_CUR), SEEK_SET);
      file.host_fd_ = *std::move(fd);
      found->fd = nullptr;
    }
  }
  file.location_ = *std::move(found);
  return true;
}

// It keeps its host object, with position and locks, if the new view shows that same object.
bool OpenFiles::RebindHostFile(File& file, const std::string& path, const FileStatus& status,
                               const View& view) {
  const Mount& before = *file.location_.mount;
  const std::shared_ptr<const Mount> after = view.Cover(path).mount;
  if (!after->is_host()) return false;
  if (file.writable() && !after->writable) return false;
  if (!S_ISREG(status.st_mode) && before.root_type != S_IFDIR && after->root_type == S_IFDIR) {
    return false;  // A FIFO, socket or device has lost its own rule.
  }
  if (status.st_nlink > 0) {
    if (!view.Shows(path, FileId::Of(status))) return false;
  } else if (after->root_id.device != before.root_id.device) {
    return false;
  }
  // The host goes on naming it by the old mount.
  auto kept = std::make_shared<Mount>(before);
  kept->writable = after->writable;
  kept->junction = nullptr;
  kept->root = nullptr;
  file.location_.mount = std::move(kept);
  file.location_.junction = nullptr;
  return true;
}

void OpenFiles::Revoke(File& file, std::string directory_path) {
  file.revoked_ = true;
  const bool on_host = !file.location_.node && file.host_fd_.valid();
  file.location_ = {.path = std::move(directory_path)};
  if (!on_host) return;
  ReleaseRevokedLocks(file);
  // Mappings still hold the number, so it stays taken.
  const Result<UniqueFd> nothing = FlaggedFile::NewFlag();
  if (nothing.ok()) dup3(nothing->get(), file.host_fd(), O_CLOEXEC);
}

std::shared_ptr<File> OpenPath(Location location, int flags) {
  auto file = std::make_shared<File>(flags);
  OpenFiles::Add(*file, std::move(location));
  return file;
}

}  // namespace kvmsbx
