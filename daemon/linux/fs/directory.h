// An open directory, of the host or virtual.
#pragma once

#include <absl/synchronization/mutex.h>

#include <optional>
#include <vector>

#include "daemon/linux/fs/node.h"

namespace kvmsbx {

class Directory : public File {
 public:
  using File::File;

  Result<size_t> Read(Task&, const IoBuffer&) override { return Errno{EISDIR}; }
  Result<size_t> ReadAt(Task&, const IoBuffer&, off_t) override { return Errno{EISDIR}; }
  Result<off_t> Seek(Task& task, off_t offset, int whence) override;
  Result<> ReadDirectory(Task& task, size_t size_hint, EntrySink sink) override;

 private:
  // One host call. False at the end.
  Result<bool> ReadFromHost(Task& task, size_t size_hint, EntrySink sink);
  Result<std::vector<DirectoryEntry>> ListWithRules(Task& task, const Location& location);

  absl::Mutex mutex_;
  // Unless the host's entries can be passed on as they are.
  std::optional<std::vector<DirectoryEntry>> entries_ ABSL_GUARDED_BY(mutex_);
  off_t position_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kvmsbx
