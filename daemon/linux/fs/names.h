// Making, removing and changing the names in a directory.
#pragma once

#include "daemon/linux/fs/lookup.h"

namespace kvmsbx {

// Whether the task may make an object of this type. If so, the parent is a host directory.
Result<> CheckCreate(Task& task, const Parent& parent, mode_t type);

Result<> MakeDirectory(Task& task, const Path& path, mode_t permissions);
// A regular file, FIFO, socket or device, by the type in `mode`.
Result<> MakeNode(Task& task, const Path& path, mode_t mode, dev_t device);
Result<> MakeSymlink(Task& task, const std::string& target, const Path& path);
Result<> MakeLink(Task& task, const Path& existing, const Path& path);
Result<> RemoveName(Task& task, const Path& path, bool directory);
// `flags` are those of renameat2.
Result<> Rename(Task& task, const Path& from, const Path& to, unsigned flags);

}  // namespace kvmsbx
