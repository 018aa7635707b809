// An open file description. dup, fork and mappings share it.
//
// A kind of file that wraps a non-blocking host object needs little:
//
//   Result<size_t> Read(Task& task, const IoBuffer& buffer) override {
//     return Retry(task, POLLIN, [&] { return ReadHost(buffer); });
//   }
#pragma once

#include <absl/functional/function_ref.h>
#include <fcntl.h>
#include <sys/statfs.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"
#include "daemon/linux/fs/io_buffer.h"
#include "daemon/linux/fs/location.h"
#include "daemon/linux/memory/mapping.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Task;

using FilesystemStatus = struct statfs;

// Takes a directory's entries, and returns false for one that does not fit. `next` is the position
// after the entry, and `type` a DT_ value.
using EntrySink = absl::FunctionRef<bool(std::string_view name, ino_t inode, int type, off_t next)>;

class File : public std::enable_shared_from_this<File> {
 public:
  // `flags` are those of open(); the ones that only matter to open() are dropped. `host_fd` must be
  // non-blocking whatever they say.
  explicit File(int flags, UniqueFd host_fd = {});
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File();

  // As F_GETFL gives them.
  int flags() const { return flags_.load(std::memory_order_relaxed); }
  bool readable() const { return !path_only() && ((flags() + 1) & 1) != 0; }
  bool writable() const { return !path_only() && ((flags() + 1) & 2) != 0; }
  bool nonblocking() const { return (flags() & O_NONBLOCK) != 0; }
  bool path_only() const { return (flags() & O_PATH) != 0; }
  // F_SETFL.
  virtual Result<> SetFlags(int flags);

  // The caller has checked the access mode. These block unless nonblocking(). By default EINVAL.
  virtual Result<size_t> Read(Task& task, const IoBuffer& buffer);
  virtual Result<size_t> Write(Task& task, const IoBuffer& buffer);
  // By default ESPIPE.
  virtual Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t offset);
  virtual Result<size_t> WriteAt(Task& task, const IoBuffer& buffer, off_t offset);
  virtual Result<off_t> Seek(Task& task, off_t offset, int whence);
  // From the current position on. By default ENOTDIR.
  virtual Result<> ReadDirectory(Task& task, size_t size_hint, EntrySink sink);
  // FIONBIO, FIOASYNC, FIOCLEX and FIONCLEX never get here. By default ENOTTY.
  virtual Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument);
  // By default ENODEV. mmap checks readable(); `writable` is for shared mappings.
  virtual Result<MapSource> Mappable();
  // By default that of the node that was opened, or else of the host object.
  virtual Result<FileStatus> Stat(Task& task);
  // For /proc/self/fd and maps. By default the path in the view; files with none override it.
  virtual std::string Name() const;
  // Lines that /proc/self/fdinfo adds for this kind of file.
  virtual std::string Details() const { return {}; }
  // Opens a file that has no path afresh, for /proc/self/fd. By default ENXIO.
  virtual Result<std::shared_ptr<File>> Reopen(Task& task, int flags);

  // The host object, whose readiness is the file's. With -1, the file is always ready.
  int host_fd() const { return host_fd_.get(); }
  // The POLL* events that the host object may be asked for.
  virtual uint32_t PollMask() const { return ~uint32_t{0}; }
  // Whether the host may move bytes straight from and to host_fd(), as for sendfile.
  virtual bool Spliceable() const { return false; }

  // Where it was opened.
  Location location();
  // The policy has taken it away. FdTable::Get then gives EACCES.
  bool revoked() const { return revoked_.load(std::memory_order_relaxed); }

  // Calls `attempt` until it gives something other than EAGAIN, waiting for `events` in between
  // unless nonblocking(). At the deadline it gives EAGAIN.
  Result<size_t> Retry(Task& task, short events, absl::FunctionRef<Result<size_t>()> attempt,
                       Deadline deadline = {});
  // A write to a stream. `attempt(done)` moves some of the bytes after the first `done`; this goes
  // on until `size` have gone, as a blocking write does. It uses Task::progress(), and raises no
  // SIGPIPE.
  Result<size_t> RetryUntilAll(Task& task, short events, size_t size,
                               absl::FunctionRef<Result<size_t>(size_t done)> attempt,
                               Deadline deadline = {});

 protected:
  // One readv or writev on the host object.
  Result<size_t> ReadHost(const IoBuffer& buffer, size_t skip = 0) const;
  Result<size_t> WriteHost(const IoBuffer& buffer, size_t skip = 0) const;
  // Puts another host object behind the same host_fd(). Epoll registrations move to it.
  Result<> ReplaceHostFd(UniqueFd replacement);

 private:
  friend class FileHooks;
  friend class OpenFiles;

  std::atomic<int> flags_;
  std::atomic<bool> revoked_ = false;
  std::atomic<unsigned> hooks_ = 0;  // See FileHooks.
  UniqueFd host_fd_;
  // The rest belongs to OpenFiles.
  Location location_;
  File* previous_ = nullptr;
  File* next_ = nullptr;
};

// A file that Linux shows as "anon_inode:[eventfd]" or the like.
class AnonymousFile : public File {
 public:
  // `kind` is a literal such as "[eventfd]".
  AnonymousFile(const char* kind, int flags, UniqueFd host_fd)
      : File(flags, std::move(host_fd)), kind_(kind) {}

  Result<off_t> Seek(Task&, off_t, int) override { return 0; }
  std::string Name() const override { return std::string("anon_inode:") + kind_; }

 private:
  const char* const kind_;
};

// An anonymous file whose readability the monitor decides, such as a signalfd or a pidfd.
class FlaggedFile : public AnonymousFile {
 public:
  // Makes the constructor's `host_fd`.
  static Result<UniqueFd> NewFlag();
  using AnonymousFile::AnonymousFile;

  // Takes no lock. Each `true` is a new edge for epoll.
  void SetReadable(bool readable);
  uint32_t PollMask() const override;
};

// Wraps a pipe, socket, regular file or device that comes from outside, such as stdio, and makes it
// non-blocking. Terminal ioctls are not passed on to it.
Result<std::shared_ptr<File>> AdoptHostFd(UniqueFd fd);

// A path by which the host kernel reaches the object behind one of the monitor's fds, for the calls
// that take no fd.
std::string HostFdPath(int fd);

}  // namespace kvmsbx
