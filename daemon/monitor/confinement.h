// Gives up everything that a monitor does not need, before it sees a byte from a guest.
//
// The supervisor has started it as root of fresh user, mount, pid, ipc, net, uts and cgroup
// namespaces. Afterwards it has an empty root, a loopback, no capabilities and a seccomp filter.
#pragma once

#include "base/status.h"
#include "base/unique_fd.h"

namespace kvmsbx {

// The process must have one thread. Returns a private devpts, which takes privilege to make.
absl::StatusOr<UniqueFd> Confine();

}  // namespace kvmsbx
