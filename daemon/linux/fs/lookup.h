// Path resolution.
//
// The rules of the view are matched in memory. What is left of a path then goes to the host in one
// call, on a mount that follows no link. Links and ".." are resolved here, by rewriting the path,
// so they obey the view. Nothing is cached.
#pragma once

#include <absl/functional/function_ref.h>
#include <fcntl.h>

#include <optional>
#include <string>

#include "daemon/linux/fs/ownership.h"
#include "daemon/linux/fs/vfs.h"

namespace kvmsbx {

struct Path {
  std::string text;
  int dirfd = AT_FDCWD;
  bool follow = true;  // Of a link in the last place.
  bool allow_empty = false;
  bool creating = false;            // A miss is no denial, as the caller goes on to make the file.
  uint64_t resolve = 0;             // RESOLVE_*
  const Location* start = nullptr;  // In place of `dirfd`.
  // In place of the task's, for access().
  const Credentials* credentials = nullptr;
};

// Copies a path in. Of `at_flags` it heeds AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
Result<Path> ReadPath(Task& task, int dirfd, GuestPtr<char> text, int at_flags = 0);

// The last step of a lookup, as one host call on `rest` beneath `directory`. It gives ELOOP if it
// meets a link that is to be followed, and is then called again.
using HostStep = absl::FunctionRef<Result<>(const Location& directory, const char* rest)>;
// Gives where the path leads, or nothing if it ended in a `step` that succeeded.
Result<std::optional<Location>> Walk(Task& task, const Path& path, HostStep step);
Result<Location> Resolve(Task& task, const Path& path);

// The directory of a path's last component, which the task may search.
struct Parent {
  int fd() const { return directory.fd->get(); }
  // Whether the name is ".", ".." or that of the root.
  bool special() const { return name.empty() || name == "." || name == ".."; }
  std::string HostName() const { return trailing_slash ? name + "/" : name; }

  Location directory;
  Inode inode;
  std::string name;
  bool trailing_slash = false;
};
Result<Parent> ResolveParent(Task& task, const Path& path);

// One step, with no check of permissions and following no link.
Result<Location> LookupChild(Task& task, const Location& directory, std::string_view name);
Result<std::string> LinkText(Task& task, const Location& link);
// The file behind a descriptor or AT_FDCWD, even if it is O_PATH.
Result<std::shared_ptr<File>> FileAt(Task& task, int dirfd);

// Tells the view's observer, if there is one, of a use of `rest` beneath a location.
void Observe(Task& task, Vfs::Use use, const Location& location, std::string_view rest = {});

}  // namespace kvmsbx
