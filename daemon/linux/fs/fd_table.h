// A process's file descriptors, and its place in the file system.
//
//   int fd = TRY(task.files().Add(task, std::move(file), flags & O_CLOEXEC));
#pragma once

#include <absl/synchronization/mutex.h>
#include <sys/types.h>

#include <atomic>
#include <memory>
#include <vector>

#include "base/result.h"

namespace kvmsbx {

class File;
class Task;

// It also stands for the owner of POSIX record locks, as on Linux.
class FdTable {
 public:
  struct Entry {
    int fd = -1;
    std::shared_ptr<File> file;
    bool close_on_exec = false;
  };

  // A number that is taken but not yet open. It is released unless installed.
  class Reservation {
   public:
    Reservation(Reservation&& other) noexcept;
    ~Reservation();

    int fd() const { return fd_; }
    // Returns fd().
    int Install(std::shared_ptr<File> file, bool close_on_exec);

   private:
    friend class FdTable;
    Reservation(FdTable* table, int fd) : table_(table), fd_(fd) {}

    FdTable* table_;
    int fd_;
  };

  FdTable() = default;
  ~FdTable();

  // EBADF also for an O_PATH descriptor, and EACCES for a revoked file.
  Result<std::shared_ptr<File>> Get(int fd) const;
  // Whatever is open there.
  Result<std::shared_ptr<File>> GetAny(int fd) const;
  // The file as a T, or `otherwise` if it is of another kind.
  template <typename T>
  Result<std::shared_ptr<T>> GetAs(int fd, int otherwise) const {
    std::shared_ptr<T> file = std::dynamic_pointer_cast<T>(TRY(Get(fd)));
    if (!file) return Errno{otherwise};
    return file;
  }

  // Both take the lowest free number from `lowest` on, or give EMFILE at the task's RLIMIT_NOFILE.
  Result<int> Add(Task& task, std::shared_ptr<File> file, bool close_on_exec, int lowest = 0);
  Result<Reservation> Reserve(Task& task, int lowest = 0);
  // Closes what was at `fd`, which the caller has bounded. EBUSY if that number is reserved.
  Result<> Install(int fd, std::shared_ptr<File> file, bool close_on_exec);

  Result<> Close(int fd);
  // Closes the descriptors from `first` to `last`, or only marks them close-on-exec.
  void CloseRange(unsigned first, unsigned last, bool only_mark);
  void CloseOnExec();
  Result<bool> GetCloseOnExec(int fd) const;
  Result<> SetCloseOnExec(int fd, bool close_on_exec);

  std::shared_ptr<FdTable> Clone() const;
  // In order of number.
  std::vector<Entry> List() const;
  // More than any number in use.
  size_t capacity() const;

 private:
  struct Slot {
    std::shared_ptr<File> file;
    bool close_on_exec = false;
    bool reserved = false;
  };

  bool IsOpen(int fd) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  Result<int> FindFree(Task& task, int lowest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<File> Vacate(size_t fd) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Closed(const std::shared_ptr<File>& file) const ABSL_LOCKS_EXCLUDED(mutex_);

  mutable absl::Mutex mutex_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  size_t first_free_ ABSL_GUARDED_BY(mutex_) = 0;  // No lower number is free.
};

// What CLONE_FS shares. The directories are O_PATH files. See Vfs::NewContext.
class FsContext {
 public:
  FsContext(std::shared_ptr<File> root, std::shared_ptr<File> cwd)
      : root_(std::move(root)), cwd_(std::move(cwd)) {}

  std::shared_ptr<File> root() const;
  std::shared_ptr<File> cwd() const;
  void SetRoot(std::shared_ptr<File> root);
  void SetCwd(std::shared_ptr<File> cwd);
  mode_t umask() const { return umask_; }
  // Returns the old one.
  mode_t SetUmask(mode_t mask) { return umask_.exchange(mask); }

  std::shared_ptr<FsContext> Clone() const;

 private:
  mutable absl::Mutex mutex_;
  std::shared_ptr<File> root_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<File> cwd_ ABSL_GUARDED_BY(mutex_);
  std::atomic<mode_t> umask_ = 022;
};

}  // namespace kvmsbx
