// Answers the requests of one connection to the supervisor. proto/internal.proto lists them.
#pragma once

#include "daemon/supervisor/sandbox.h"

namespace kvmsbx {

enum class Parting { kClosed, kRemove };

// Returns when the peer has left, or has been answered a Remove. If the sandbox could not be made,
// that error answers every other request.
Parting ServeConnection(const Channel& peer, const absl::StatusOr<Sandbox*>& sandbox);

}  // namespace kvmsbx
