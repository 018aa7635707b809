// Reading and changing what a file system knows of a file.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "daemon/linux/fs/lookup.h"

namespace kvmsbx {

using ExtendedStatus = struct statx;

Result<FileStatus> StatPath(Task& task, const Path& path);
Result<ExtendedStatus> StatPathExtended(Task& task, const Path& path, unsigned mask);
Result<FilesystemStatus> StatFilesystem(const Location& location);
Result<std::string> ReadLink(Task& task, Path path);
// access(). `mask` is of R_OK, W_OK and X_OK.
Result<> TestAccess(Task& task, Path path, int mask, bool effective_ids);

// Whether the policy lets the object's attributes change.
Result<> CheckChangeable(Task& task, const Location& location);
Result<> ChangeMode(Task& task, const Location& location, mode_t permissions);
// -1 keeps a value.
Result<> ChangeOwner(Task& task, const Location& location, uid_t uid, gid_t gid);
// Access time, then modification time, as for utimensat.
Result<> ChangeTimes(Task& task, const Location& location, const std::array<timespec, 2>& times);

}  // namespace kvmsbx
