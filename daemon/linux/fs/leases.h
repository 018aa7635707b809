// File leases. The host grants and times them; guests are told here when another guest breaks one.
#pragma once

#include "base/result.h"
#include "base/unique_fd.h"

namespace kvmsbx {

class File;
class Task;

// F_SETLEASE. `fd` is the guest's number for `file`.
Result<> SetLease(Task& task, File& file, int fd, int type);
// ReopenHost for a regular file. Unless `wait` is false, it waits for leases to be given up.
Result<UniqueFd> ReopenPastLeases(Task& task, int host_fd, int host_flags, bool wait);
// The file is being destroyed.
void ForgetLease(const File& file);

}  // namespace kvmsbx
