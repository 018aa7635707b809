// The standard health service. gRPC's own brings threads that wake every second, and that take
// their turn at reading every call's socket.
#pragma once

#include <sys/eventfd.h>

#include "base/unique_fd.h"
#include "daemon/server/call.h"

namespace kvmsbx {

class Health {
 public:
  absl::Status Check(ServerCall& call) const;
  absl::Status Watch(ServerCall& call) const;

  void StopServing() { eventfd_write(stopping_.get(), 1); }

 private:
  const UniqueFd stopping_{eventfd(0, EFD_CLOEXEC)};
};

}  // namespace kvmsbx
