// The objects of file systems that the monitor makes up, such as /proc, /sys and /dev.
//
// A tree of nodes enters the view as a ViewEntry. Nodes may be made afresh by each lookup. The VFS
// checks permissions against Stat(), resolves "." and "..", and opens and reads directories. A host
// directory inside such a tree, like /dev/shm, is a ViewEntry of its own.
#pragma once

#include <absl/synchronization/mutex.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

struct DirectoryEntry {
  std::string name;
  ino_t inode = 0;  // Not zero.
  int type = 0;     // DT_*
};

class Node {
 public:
  virtual ~Node() = default;

  // The S_IFMT bits.
  virtual mode_t Type() const = 0;
  virtual Result<FileStatus> Stat(Task& task) = 0;
  // For statfs: a constant of <linux/magic.h>. By default that of tmpfs.
  virtual long FilesystemType() const;
  // The caller has checked that the task may. -1 keeps a value. By default EPERM.
  virtual Result<> SetAttributes(Task& task, mode_t permissions, uid_t uid, gid_t gid);

  // Directories. By default they are empty. The list leaves out "." and "..".
  virtual Result<std::shared_ptr<Node>> Lookup(Task& task, std::string_view name);
  virtual Result<std::vector<DirectoryEntry>> List(Task& task);

  // Symbolic links.
  virtual Result<std::string> ReadLink(Task& task);
  // The file that a magic link such as /proc/self/fd/0, cwd or exe leads to whatever its text says.
  // By default null: an ordinary link.
  virtual Result<std::shared_ptr<File>> LinkedFile(Task& task);

  // Regular files and devices. The VFS gives the new file its location, and so its name and status.
  virtual Result<std::shared_ptr<File>> Open(Task& task, int flags);
};

// A status for a node: root's, one link, empty, and as old as the sandbox.
FileStatus VirtualStatus(dev_t device, ino_t inode, mode_t mode);

// An open file whose text is made anew by each read from its start.
class GeneratedFile : public File {
 public:
  using Generate = std::function<Result<std::string>(Task&)>;
  // Gets the bytes of one write, at most a page.
  using Store = std::function<Result<>(Task&, std::string_view)>;

  GeneratedFile(int flags, Generate generate, Store store = nullptr)
      : File(flags), generate_(std::move(generate)), store_(std::move(store)) {}

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override;
  Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t offset) override;
  Result<size_t> WriteAt(Task& task, const IoBuffer& buffer, off_t offset) override;
  Result<off_t> Seek(Task& task, off_t offset, int whence) override;

 private:
  Result<size_t> ReadText(Task& task, const IoBuffer& buffer, off_t offset)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Generate generate_;
  const Store store_;
  absl::Mutex mutex_;
  std::optional<std::string> text_ ABSL_GUARDED_BY(mutex_);
  off_t position_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kvmsbx
