#include "daemon/linux/fs/view.h"

#include <absl/strings/str_cat.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>

#include "base/status.h"
#include "daemon/linux/fs/node.h"

namespace kvmsbx {
namespace {

using Kind = ViewEntry::Kind;

constexpr long kStatfsNoSymfollow = 0x2000;  // ST_NOSYMFOLLOW, which glibc 2.36 lacks.

// A directory, link or file that exists only in the view.
class MadeUpNode : public Node {
 public:
  MadeUpNode(std::string_view path, mode_t mode, std::string text)
      : inode_(std::hash<std::string_view>()(path) >> 33 | 1),
        mode_(mode),
        text_(std::move(text)) {}

  mode_t Type() const override { return mode_ & S_IFMT; }

  Result<FileStatus> Stat(Task&) override {
    FileStatus status = VirtualStatus(makedev(0, 1), inode_, mode_);
    status.st_size = static_cast<off_t>(text_.size());
    status.st_blocks = (status.st_size + S_BLKSIZE - 1) / S_BLKSIZE;
    return status;
  }

  Result<std::string> ReadLink(Task&) override { return text_; }

  Result<std::shared_ptr<File>> Open(Task&, int flags) override {
    return std::make_shared<GeneratedFile>(
        flags, [text = text_](Task&) -> Result<std::string> { return text; });
  }

 private:
  const ino_t inode_;
  const mode_t mode_;
  const std::string text_;
};

absl::Status DescribeHostRoot(Mount& mount) {
  if (!mount.root) return absl::InvalidArgumentError(mount.path + " has no mount");
  FileStatus status;
  FilesystemStatus filesystem;
  if (fstat(mount.root->get(), &status) != 0 || fstatfs(mount.root->get(), &filesystem) != 0) {
    return ErrnoStatus(mount.path);
  }
  if (S_ISDIR(status.st_mode) && (filesystem.f_flags & kStatfsNoSymfollow) == 0) {
    return absl::InvalidArgumentError("the mount for " + mount.path + " lacks nosymfollow");
  }
  Result<std::string> host_path = ReadHostLink(AT_FDCWD, HostFdPath(mount.root->get()).c_str());
  if (!host_path.ok()) return ErrnoStatus("the monitor's /proc/self/fd");
  mount.host_path = *std::move(host_path);
  mount.root_id = FileId::Of(status);
  mount.root_type = status.st_mode & S_IFMT;
  mount.likely_has_fifos =
      status.st_uid == geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  return absl::OkStatus();
}

absl::Status Apply(ViewEntry entry, const Junction* previous, Junction& junction) {
  junction.cover = &junction.mount;
  Mount& mount = junction.mount;
  mount = {.kind = entry.kind, .path = std::move(entry.path)};
  switch (entry.kind) {
    case Kind::kHost:
      if (previous && entry.root && previous->mount.root == entry.root) {
        mount = previous->mount;
      } else {
        mount.root = std::move(entry.root);
        RETURN_IF_ERROR(DescribeHostRoot(mount));
      }
      mount.writable = entry.writable;
      mount.scratch = entry.scratch;
      return absl::OkStatus();
    case Kind::kHidden:
      return absl::OkStatus();
    case Kind::kSymlink:
      mount.node = std::make_shared<MadeUpNode>(mount.path, S_IFLNK | 0777, std::move(entry.text));
      break;
    case Kind::kContent:
      mount.node = std::make_shared<MadeUpNode>(mount.path, S_IFREG | 0644, std::move(entry.text));
      break;
    case Kind::kVirtual:
      if (!entry.node) return absl::InvalidArgumentError(mount.path + " has no node");
      mount.node = std::move(entry.node);
      mount.writable = true;
      break;
  }
  mount.root_type = mount.node->Type();
  return absl::OkStatus();
}

// Fills in what follows from a junction's place in the tree.
void Complete(Junction& junction) {
  Mount& mount = junction.mount;
  mount.junction = &junction;
  if (!junction.cover) {
    const bool inherits = junction.parent && !junction.parent->cover->is_hidden();
    junction.cover = inherits ? junction.parent->cover : &mount;
  }
  junction.shows = !mount.is_hidden() || !junction.parent;
  for (auto& [name, child] : junction.children) {
    Complete(*child);
    junction.shows |= child->shows;
  }
  if (mount.is_hidden()) mount.node = std::make_shared<MadeUpNode>(mount.path, S_IFDIR | 0755, "");
}

void ListMounts(const Junction& junction, std::vector<MountInfo>& mounts) {
  const Mount& mount = junction.mount;
  FilesystemStatus filesystem = {};
  if (mount.is_host()) {
    fstatfs(mount.root->get(), &filesystem);
    mounts.push_back({mount.path, mount.writable, filesystem.f_type, mount.root_id.device});
  } else if (mount.kind == Kind::kVirtual || !junction.parent) {
    mounts.push_back({mount.path, mount.writable, mount.node->FilesystemType(), makedev(0, 1)});
  }
  for (const auto& [name, child] : junction.children) ListMounts(*child, mounts);
}

}  // namespace

const Junction* Junction::Child(std::string_view name) const {
  if (children.empty()) return nullptr;
  const auto found = children.find(absl::string_view(name.data(), name.size()));
  return found == children.end() ? nullptr : found->second.get();
}

absl::StatusOr<std::shared_ptr<const View>> View::Build(std::vector<ViewEntry> entries,
                                                        const View* previous) {
  auto view = std::make_shared<View>();
  view->root_.mount.path = "/";
  for (ViewEntry& entry : entries) {
    Junction* junction = &view->root_;
    const Junction* before = previous ? &previous->root_ : nullptr;
    std::string_view rest = entry.path;
    for (std::string_view name; !(name = TakeComponent(rest)).empty();) {
      if (name == "." || name == "..") break;
      std::unique_ptr<Junction>& child = junction->children[std::string(name)];
      if (!child) {
        child = std::make_unique<Junction>();
        child->parent = junction;
        child->mount.path = JoinPath(junction->path(), name);
      }
      junction = child.get();
      if (before) before = before->Child(name);
    }
    if (junction->path() != entry.path) {
      return absl::InvalidArgumentError(entry.path + " is not a plain absolute path");
    }
    RETURN_IF_ERROR(Apply(std::move(entry), before, *junction));
  }
  if (view->root_.mount.root_type != S_IFDIR) {
    return absl::InvalidArgumentError("the root of the view is not a directory");
  }
  Complete(view->root_);
  return view;
}

Location View::Root() const {
  return Enter(root_, {.mount = std::shared_ptr<const Mount>(shared_from_this(), &root_.mount)});
}

Location View::Cover(std::string_view path) const {
  const Junction* deepest = &root_;
  const Junction* exact = &root_;
  for (std::string_view name; exact && !(name = TakeComponent(path)).empty();) {
    exact = exact->Child(name);
    if (exact) deepest = exact;
  }
  return {.mount = std::shared_ptr<const Mount>(shared_from_this(), deepest->cover),
          .junction = exact};
}

Result<Location> View::Reach(std::string_view path) const {
  Location location = Cover(path);
  const Junction* junction = location.junction;
  if (location.mount->is_host() && !(junction && junction->decides())) {
    path.remove_prefix(location.mount->path.size());
    const std::string relative = "./" + std::string(path);
    Result<UniqueFd> fd =
        OpenBeneath(location.mount->root->get(), relative.c_str(), O_PATH | O_NOFOLLOW);
    if (fd.ok()) {
      location.fd = std::make_shared<UniqueFd>(*std::move(fd));
      return location;
    }
  }
  if (!junction || !junction->shows) return Errno{ENOENT};
  return Enter(*junction, location);
}

bool View::Shows(std::string_view path, FileId id) const {
  const Result<Location> found = Reach(path);
  FileStatus status;
  return found.ok() && found->fd && fstat(found->fd->get(), &status) == 0 &&
         FileId::Of(status) == id;
}

std::vector<MountInfo> View::Mounts() const {
  std::vector<MountInfo> mounts;
  ListMounts(root_, mounts);
  std::sort(mounts.begin(), mounts.end(),
            [](const MountInfo& a, const MountInfo& b) { return a.path < b.path; });
  return mounts;
}

Location Enter(const Junction& junction, const Location& inside) {
  const Mount& mount = junction.mount;
  return {.mount = std::shared_ptr<const Mount>(inside.mount, &mount),
          .junction = &junction,
          .fd = mount.root,
          .node = mount.node,
          .path = mount.node ? mount.path : std::string()};
}

const Junction* FindJunction(const Junction& any, std::string_view path) {
  const Junction* junction = &any;
  while (junction->parent) junction = junction->parent;
  for (std::string_view name; junction && !(name = TakeComponent(path)).empty();) {
    junction = junction->Child(name);
  }
  return junction;
}

Result<std::string> PathOf(const Location& location, int host_fd) {
  if (location.junction) return location.junction->path();
  if (location.node) return location.path;
  if (!location.mount) return Errno{ENOENT};
  const Mount& mount = *location.mount;
  if (mount.root_type != S_IFDIR) return mount.path;
  const std::string host_path = TRY(ReadHostLink(AT_FDCWD, HostFdPath(host_fd).c_str()));
  if (!host_path.starts_with(mount.host_path)) return Errno{ENOENT};
  return JoinPath(mount.path, std::string_view(host_path).substr(mount.host_path.size()));
}

Result<std::string> PathOf(const Location& location) {
  return PathOf(location, location.fd ? location.fd->get() : -1);
}

std::string JoinPath(std::string_view directory, std::string_view rest) {
  std::string path(directory);
  for (std::string_view name; !(name = TakeComponent(rest)).empty();) {
    if (name == ".") continue;
    if (!path.ends_with('/')) path += '/';
    path += name;
  }
  return path;
}

std::string_view TakeComponent(std::string_view& path) {
  while (path.starts_with('/')) path.remove_prefix(1);
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(name.size());
  while (path.starts_with('/')) path.remove_prefix(1);
  return name;
}

Result<UniqueFd> OpenBeneath(int directory, const char* path, int flags, mode_t mode) {
  const open_how how = {.flags = static_cast<uint64_t>(flags | O_CLOEXEC),
                        .mode = mode,
                        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
  return HostFd(syscall(SYS_openat2, directory, path, &how, sizeof how));
}

Result<UniqueFd> ReopenHost(int fd, int flags) {
  return HostFd(openat(AT_FDCWD, HostFdPath(fd).c_str(), flags | O_CLOEXEC | O_NOCTTY));
}

Result<std::string> ReadHostLink(int directory, const char* path) {
  char text[PATH_MAX];
  return std::string(text, TRY(HostResult(readlinkat(directory, path, text, sizeof text))));
}

}  // namespace kvmsbx
