// The rules of the view, as an immutable tree of the places that they name.
//
// Guests cannot rename or remove a junction. So a directory with no junction has no rule beneath
// it, wherever it is moved, and a lookup from there is the host's business alone.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/linux/fs/vfs.h"

namespace kvmsbx {

struct Mount {
  bool is_host() const { return kind == ViewEntry::Kind::kHost; }
  // If a hidden place shows at all, it is as an empty directory on the way to other rules.
  bool is_hidden() const { return kind == ViewEntry::Kind::kHidden; }

  ViewEntry::Kind kind = ViewEntry::Kind::kHidden;
  std::string path;
  bool writable = false;
  bool scratch = false;
  const Junction* junction = nullptr;
  std::shared_ptr<Node> node;  // The root, unless it is the host's:
  std::shared_ptr<const UniqueFd> root;
  std::string host_path;  // What the host calls `root`.
  FileId root_id;
  mode_t root_type = S_IFDIR;
  // It is the caller's or open to all, unlike the system's trees, where opens are most frequent.
  bool likely_has_fifos = false;
};

struct Junction {
  // Null if no rule names that child or anything beneath it.
  const Junction* Child(std::string_view name) const;
  const std::string& path() const { return mount.path; }
  // Whether `mount` is what is here. If not, this is a directory inside `cover` that leads to
  // rules, and `mount` stands in for it if `cover` has none.
  bool decides() const { return cover == &mount; }

  Mount mount;
  const Mount* cover = nullptr;
  // Something here or beneath is visible whatever `cover` holds.
  bool shows = false;
  const Junction* parent = nullptr;
  absl::flat_hash_map<std::string, std::unique_ptr<Junction>> children;
};

class View : public std::enable_shared_from_this<View> {
 public:
  // What is known of the mounts of `previous`, which may be null, is not asked of the host again.
  static absl::StatusOr<std::shared_ptr<const View>> Build(std::vector<ViewEntry> entries,
                                                           const View* previous);

  Location Root() const;
  // The mount that decides `path`, and the junction at `path` if there is one.
  Location Cover(std::string_view path) const;
  // What is at `path`, following no link. Of a virtual tree it reaches only the root.
  Result<Location> Reach(std::string_view path) const;
  // Whether that host object is at `path`.
  bool Shows(std::string_view path, FileId id) const;
  std::vector<MountInfo> Mounts() const;

 private:
  Junction root_;
};

// The root of the junction's own mount. `inside` is any location of the same view.
Location Enter(const Junction& junction, const Location& inside);
// The junction at `path` in the tree that holds `any`, or null.
const Junction* FindJunction(const Junction& any, std::string_view path);

// Where a location is in the view now. `host_fd` is its host object, if it has one.
Result<std::string> PathOf(const Location& location, int host_fd);
Result<std::string> PathOf(const Location& location);
std::string JoinPath(std::string_view directory, std::string_view rest);
// Takes the first component off `path`, with the slashes round it.
std::string_view TakeComponent(std::string_view& path);

// openat2 that follows no link and stays beneath `directory`.
Result<UniqueFd> OpenBeneath(int directory, const char* path, int flags, mode_t mode = 0);
// Opens the object behind `fd` afresh.
Result<UniqueFd> ReopenHost(int fd, int flags);
Result<std::string> ReadHostLink(int directory, const char* path);

}  // namespace kvmsbx
