// inotify, on the host's.
#pragma once

#include <absl/synchronization/mutex.h>

#include <map>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class View;

class Inotify : public AnonymousFile {
 public:
  Inotify(int flags, UniqueFd fd);
  ~Inotify() override;
  static Result<std::shared_ptr<File>> Create(int flags);

  Result<int> AddWatch(Task& task, const Location& location, uint32_t mask);
  Result<> RemoveWatch(int watch);
  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override;
  std::string Details() const override;

  // Ends every watch on something that `view` does not show.
  static void DropForbiddenWatches(const View& view);

 private:
  // It holds no descriptor of the object, which would put off IN_DELETE_SELF.
  struct Watch {
    std::string path;
    FileId id;
    uint32_t mask = 0;
    std::weak_ptr<const UniqueFd> mount_root;
    // What the host watches for a virtual object, which has no events.
    UniqueFd stand_in;
  };

  // Takes out the events of names that `view` hides. EAGAIN if none is left.
  Result<size_t> Sift(const View& view, char* events, size_t size);

  mutable absl::Mutex mutex_;
  std::map<int, Watch> watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
