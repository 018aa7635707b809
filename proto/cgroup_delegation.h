// How a daemon hands a cgroup v2 subtree to its supervisors.
#pragma once

#include <string>

#include "base/status.h"

namespace kvmsbx {

// Names a cgroup whose children have the cpu, memory and pids controllers.
inline constexpr char kCgroupVariable[] = "KVMSBX_CGROUP";

// Unless that variable is set: if this process is alone in a cgroup that is its to manage, moves it
// into a leaf and sets the variable. Call it before any thread or supervisor starts. It returns the
// cgroup, or why there is none; limits are then enforced by the supervisors' watchdogs alone.
absl::StatusOr<std::string> ClaimDelegatedCgroup();

}  // namespace kvmsbx
