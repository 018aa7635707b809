// The sandbox's view of the file system, and the ways into it for the rest of the monitor.
//
// What this folder needs of the monitor's process: /proc/self/fd leads to its own fds (nothing else
// of /proc need exist), its umask is 0, and it ignores SIGPIPE and SIGXFSZ.
//
// Lock order: a file's own lock; an AddressSpace; then any one of an FdTable, an FsContext, the
// lock table, the epoll registrations, the open files and the ownership table; then tasks_mutex.
#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class FsContext;
class Node;
class Ownership;
class View;

// One rule of the view. The entry with the longest matching path decides. Directories that only
// lead to entries are made up.
struct ViewEntry {
  enum class Kind {
    kHost,     // `root`: a directory or a file of any type.
    kHidden,   // Nothing is here, and nothing can be made here.
    kSymlink,  // To `text`.
    kContent,  // A read-only file that holds `text`.
    kVirtual,  // `node`.
  };

  std::string path;  // Absolute, with no ".", ".." or empty component.
  Kind kind = Kind::kHost;
  // A detached mount with MOUNT_ATTR_NOSYMFOLLOW on all of it: the host then never follows a link,
  // so that a stat can be one host call. Pass the same pointer again for a mount that is kept.
  std::shared_ptr<const UniqueFd> root;
  bool writable = false;
  // Only the sandbox can have made what is in it, so its FIFOs and sockets need no rule.
  bool scratch = false;
  std::string text;
  std::shared_ptr<Node> node;
};

// A line of /proc/mounts.
struct MountInfo {
  std::string path;
  bool writable = false;
  long filesystem_type = 0;  // A constant of <linux/magic.h>.
  dev_t device = 0;
};

class Vfs {
 public:
  enum class Use { kLookup, kRead, kWrite };
  // Told the path in the view of each host object that a guest has used. Each link that was
  // followed is a kLookup. Making, removing or renaming a name is a kWrite of its directory.
  using Observer = std::function<void(Use use, std::string_view path)>;

  // The view starts as an empty root.
  Vfs();
  ~Vfs();

  // Replaces the whole view, or on an error nothing. Of entries with equal paths the last counts.
  // Call it only while no task is inside a call (Kernel::WhilePaused). Open files and directories
  // that the new view forbids become revoked(): then pass their mappings to AddressSpace::Revoke. A
  // revoked directory works again once a later view has it.
  absl::Status Replace(std::vector<ViewEntry> entries);
  // Host files of the monitor's own user belong to this guest user, and all others to root. Set it
  // before the first Spawn.
  void SetOwner(uid_t uid, gid_t gid);
  // For learning a policy. Set it before the first Spawn.
  void SetObserver(Observer observer) { observer_ = std::move(observer); }
  const Observer& observer() const { return observer_; }

  // With root and working directory at "/". See ChangeDirectory.
  std::shared_ptr<FsContext> NewContext() const;
  std::vector<MountInfo> Mounts() const;
  std::shared_ptr<const View> view() const;
  Ownership& ownership() const { return *ownership_; }

  // Bytes written to regular files. A write past the limit gives EDQUOT after it has called
  // `write_limit_reached`, which is set before the first Spawn.
  std::atomic<uint64_t> bytes_written = 0;
  std::atomic<uint64_t> write_limit = UINT64_MAX;
  std::function<void()> write_limit_reached;

 private:
  const std::unique_ptr<Ownership> ownership_;
  Observer observer_;
  std::shared_ptr<const View> view_;  // Read and written atomically.
};

// These act as the task's own calls would, with its root, working directory and credentials.
// fs/names.h and fs/attributes.h have the rest.

Result<> ChangeDirectory(Task& task, std::string_view path);
// openat2, but for the descriptor.
Result<std::shared_ptr<File>> OpenAt(Task& task, int dirfd, std::string_view path, int flags,
                                     mode_t mode = 0, uint64_t resolve = 0);
// A readable, mappable regular file that the task may execute. `at_flags` are those of execveat.
Result<std::shared_ptr<File>> OpenExecutable(Task& task, int dirfd, std::string_view path,
                                             int at_flags);
// The path of an open file as the task sees it from its root, or else its Name().
std::string NameFor(Task& task, File& file);

// For bind: makes the socket's name in the file system, or gives EADDRINUSE. No host socket listens
// there; the id, which stays unique while `fd` is open, is how connect finds the socket.
struct SocketNode {
  FileId id;
  std::shared_ptr<const UniqueFd> fd;  // O_PATH.
  // A socket of the host that a rule of its own grants.
  bool granted_by_host = false;
};
Result<SocketNode> CreateSocketNode(Task& task, std::string_view path);
// For connect and sendto. ECONNREFUSED if it is no socket, EACCES for a host socket with no rule.
Result<SocketNode> FindSocketNode(Task& task, std::string_view path);

}  // namespace kvmsbx
