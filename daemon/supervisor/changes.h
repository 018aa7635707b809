// Lets a connection's thread wait for the sandbox's state to change, or for its peer to leave.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <vector>

#include "proto/channel.h"

namespace kvmsbx {

class Changes {
 public:
  void Notify();
  // Tries `done` now and after each Notify. An error means that the peer has gone.
  absl::Status Await(const Channel& peer, absl::FunctionRef<bool()> done);

 private:
  absl::Mutex mutex_;
  std::vector<int> waiters_ ABSL_GUARDED_BY(mutex_);  // eventfds
};

}  // namespace kvmsbx
