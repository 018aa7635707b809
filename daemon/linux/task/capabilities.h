// How a task's capabilities change, other than by exec.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "daemon/linux/task/credentials.h"

namespace kvmsbx {

class Task;

// Gives `next` the capabilities that follow from its user ids having been `old`.
void FollowUserChange(const Credentials::Ids& old, Credentials& next);
// The same after setfsuid, which concerns only the capabilities over files.
void FollowFilesystemUserChange(uint32_t old, Credentials& next);

// The options of prctl that concern capabilities. EINVAL for any other.
Result<int64_t> CapabilityPrctl(Task& task, int option, uint64_t a2, uint64_t a3, uint64_t a4,
                                uint64_t a5);

}  // namespace kvmsbx
