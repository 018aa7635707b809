#include "daemon/linux/procfs/tree.h"

#include <dirent.h>
#include <sys/sysmacros.h>

#include <charconv>

#include "daemon/linux/fs/vfs.h"

namespace kvmsbx {
namespace {

// A hash of the path (FNV-1a), so that a node that is made afresh keeps its number.
ino_t InodeOf(ino_t parent, std::string_view name) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t hash = (parent ^ '/') * kPrime;
  for (const unsigned char byte : name) hash = (hash ^ byte) * kPrime;
  return (hash >> 1) | 2;
}

}  // namespace

// The host counts its anonymous devices up from 0, so it does not use these.
dev_t TreeDevice(long filesystem_type) { return makedev(0, 0xf0000 | (filesystem_type & 0xffff)); }

class TreeNode final : public Node {
 public:
  TreeNode(NodeSpec spec, long filesystem_type, ino_t inode)
      : spec_(std::move(spec)), filesystem_type_(filesystem_type), inode_(inode) {}

  mode_t Type() const override { return spec_.mode & S_IFMT; }
  long FilesystemType() const override { return filesystem_type_; }

  Result<FileStatus> Stat(Task&) override {
    FileStatus status = VirtualStatus(TreeDevice(filesystem_type_), inode_, spec_.mode);
    status.st_uid = spec_.owner->uid;
    status.st_gid = spec_.owner->gid;
    status.st_nlink = spec_.links;
    status.st_rdev = spec_.device_number;
    return status;
  }

  Result<> SetAttributes(Task&, mode_t permissions, uid_t uid, gid_t gid) override {
    if (!spec_.set_attributes) return Errno{EPERM};
    spec_.set_attributes(permissions, uid, gid);
    return {};
  }

  Result<std::shared_ptr<Node>> Lookup(Task& task, std::string_view name) override {
    Listing listing(task, name);
    if (spec_.fill) spec_.fill(listing);
    if (listing.entries_.empty()) return Errno{ENOENT};
    return std::make_shared<TreeNode>(std::move(listing.entries_.front().spec), filesystem_type_,
                                      InodeOf(inode_, name));
  }

  Result<std::vector<DirectoryEntry>> List(Task& task) override {
    Listing listing(task, std::nullopt);
    if (spec_.fill) spec_.fill(listing);
    std::vector<DirectoryEntry> entries;
    entries.reserve(listing.entries_.size());
    for (const auto& [name, spec] : listing.entries_) {
      entries.push_back({name, InodeOf(inode_, name), static_cast<int>(IFTODT(spec.mode))});
    }
    return entries;
  }

  Result<std::string> ReadLink(Task& task) override {
    if (spec_.link_text) return spec_.link_text(task);
    if (!spec_.follow) return Errno{EINVAL};
    return NameFor(task, *TRY(spec_.follow(task)));
  }

  Result<std::shared_ptr<File>> LinkedFile(Task& task) override {
    if (!spec_.follow) return nullptr;
    return spec_.follow(task);
  }

  Result<std::shared_ptr<File>> Open(Task& task, int flags) override {
    if (!spec_.open) return Errno{ENXIO};
    return spec_.open(task, flags);
  }

 private:
  const NodeSpec spec_;
  const long filesystem_type_;
  const ino_t inode_;
};

std::shared_ptr<Node> MakeTree(long filesystem_type, mode_t permissions, NodeSpec::Fill fill) {
  NodeSpec root = {.mode = S_IFDIR | permissions, .owner = NodeOwner{}, .fill = std::move(fill)};
  return std::make_shared<TreeNode>(std::move(root), filesystem_type, 1);
}

std::optional<int> Listing::wanted_number() const {
  int number = -1;
  if (wanted_) std::from_chars(wanted_->data(), wanted_->data() + wanted_->size(), number);
  if (number < 0 || std::to_string(number) != wanted_) return std::nullopt;
  return number;
}

void Listing::Add(std::string_view name, NodeSpec spec) {
  if (!Wants(name)) return;
  if (!spec.owner) spec.owner = owner_;
  entries_.push_back({std::string(name), std::move(spec)});
}

void Listing::Directory(std::string_view name, NodeSpec::Fill fill) {
  if (Wants(name)) Add(name, {.mode = S_IFDIR | 0555, .fill = std::move(fill)});
}

void Listing::Link(std::string_view name, std::string target) {
  if (!Wants(name)) return;
  Add(name, {.mode = S_IFLNK | 0777,
             .link_text = [target = std::move(target)](Task&) { return target; }});
}

void Listing::Text(std::string_view name, std::string text) {
  if (Wants(name)) Generated(name, [text = std::move(text)](Task&) { return text; });
}

void Listing::Number(std::string_view name, uint64_t value) {
  if (Wants(name)) Text(name, std::to_string(value) + "\n");
}

void Listing::Generated(std::string_view name, GeneratedFile::Generate generate, mode_t permissions,
                        GeneratedFile::Store store) {
  if (!Wants(name)) return;
  auto open = [generate = std::move(generate), store = std::move(store)](
                  Task&, int flags) -> Result<std::shared_ptr<File>> {
    if ((flags & O_ACCMODE) != O_RDONLY && !store) return Errno{EACCES};
    return std::make_shared<GeneratedFile>(flags, generate, store);
  };
  Add(name, {.mode = S_IFREG | permissions, .open = std::move(open)});
}

}  // namespace kvmsbx
