// Opening files by path.
#pragma once

#include "daemon/linux/fs/lookup.h"

namespace kvmsbx {

// `flags` and `mode` are valid for openat2.
Result<std::shared_ptr<File>> Open(Task& task, Path path, int flags, mode_t mode);
// For chdir and chroot: an O_PATH file for a directory that the task may search.
Result<std::shared_ptr<File>> EnterDirectory(Task& task, const Location& location);
// A FIFO, socket or device of the host is refused unless a rule names it or a guest made it.
Result<> CheckSpecialFile(Task& task, const Location& location, const Inode& inode, int mask);

}  // namespace kvmsbx
