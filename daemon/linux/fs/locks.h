// Advisory locks: flock, POSIX record locks and open file description locks.
//
// The host sees all guests as one process, so conflicts between them are settled here. What they
// hold together is also locked on the host, so that programs outside the sandbox see it.
#pragma once

#include <fcntl.h>

#include "base/result.h"

namespace kvmsbx {

class FdTable;
class File;
class Task;

using LockRequest = struct flock;

// `type` is F_RDLCK, F_WRLCK or F_UNLCK.
Result<> LockWholeFile(Task& task, File& file, int type, bool wait);
// The owner is the open file if `by_file`, and otherwise the task's descriptor table.
Result<> LockRange(Task& task, File& file, const LockRequest& request, bool by_file, bool wait);
// Gives a lock that stands in the way, or the request with its type set to F_UNLCK.
Result<LockRequest> TestRange(Task& task, File& file, LockRequest request, bool by_file);

// `table` has closed a descriptor of `file`.
void ReleaseRecordLocks(const File& file, const FdTable& table);
// `file` is being destroyed.
void ReleaseFileLocks(const File& file);
// `file` is being revoked: no host lock or descriptor may remain on its behalf.
void ReleaseRevokedLocks(const File& file);

}  // namespace kvmsbx
