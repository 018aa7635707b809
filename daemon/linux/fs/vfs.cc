#include "daemon/linux/fs/vfs.h"

#include "base/status.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/inotify.h"
#include "daemon/linux/fs/open_files.h"
#include "daemon/linux/fs/ownership.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

Vfs::Vfs() : ownership_(std::make_unique<Ownership>()), view_(*View::Build({}, nullptr)) {}
Vfs::~Vfs() = default;

std::shared_ptr<const View> Vfs::view() const { return std::atomic_load(&view_); }

absl::Status Vfs::Replace(std::vector<ViewEntry> entries) {
  const std::shared_ptr<const View> next =
      TRY_STATUS(View::Build(std::move(entries), view().get()));
  std::atomic_store(&view_, next);
  OpenFiles::Rebind(*next);
  Inotify::DropForbiddenWatches(*next);
  return absl::OkStatus();
}

void Vfs::SetOwner(uid_t uid, gid_t gid) { ownership_->SetOwner(uid, gid); }

std::shared_ptr<FsContext> Vfs::NewContext() const {
  const std::shared_ptr<File> root = OpenPath(view()->Root());
  return std::make_shared<FsContext>(root, root);
}

std::vector<MountInfo> Vfs::Mounts() const { return view()->Mounts(); }

std::string NameFor(Task& task, File& file) {
  std::string name = file.Name();
  const std::string root = task.fs().root()->Name();
  if (name == root) return "/";
  return name.starts_with(root + "/") ? name.substr(root.size()) : name;
}

}  // namespace kvmsbx
