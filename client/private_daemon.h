// The daemon at the user's own socket.
#pragma once

#include "proto/channel.h"

namespace kvmsbx {

// A socket that is connected to it. If none answers, this starts the kvmsbxd that lies beside this
// executable. Any number of processes may do so at once, and get the same daemon.
absl::StatusOr<Channel> ReachOwnDaemon();

}  // namespace kvmsbx
