// What a path leads to.
#pragma once

#include <sys/stat.h>

#include <compare>
#include <memory>
#include <string>
#include <utility>

#include "base/unique_fd.h"

namespace kvmsbx {

class File;
class Node;
struct Junction;
struct Mount;

using FileStatus = struct stat;

struct FileId {
  static FileId Of(const FileStatus& status) { return {status.st_dev, status.st_ino}; }

  auto operator<=>(const FileId&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const FileId& id) {
    return Hash::combine(std::move(hash), id.device, id.inode);
  }

  dev_t device = 0;
  ino_t inode = 0;
};

// Exactly one of `fd`, `node` and `file` is set. Keep a File, not a Location, beyond one call: only
// files follow a change of the view.
struct Location {
  std::shared_ptr<const Mount> mount;  // Null with `file`.
  const Junction* junction = nullptr;  // Set if rules name this place or something beneath it.
  std::shared_ptr<const UniqueFd> fd;  // A host object.
  std::shared_ptr<Node> node;          // A virtual object,
  std::string path;                    // and where it is in the view.
  std::shared_ptr<File> file;          // An object with no path, such as a pipe.
};

}  // namespace kvmsbx
