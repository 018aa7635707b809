// Supervisors that were started ahead of need, each with its monitor and VM.
#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <thread>

#include "daemon/server/supervisor.h"

namespace kvmsbx {

// Eight random hexadecimal digits.
std::string RandomName();

class WarmPool {
 public:
  // Their sockets go in `directory`.
  WarmPool(std::string directory, size_t size, EventHub& events);

  // The one that has been warming for longest, or a new one.
  absl::StatusOr<std::shared_ptr<Supervisor>> Take();
  absl::StatusOr<std::shared_ptr<Supervisor>> Launch() const;

  // Dismisses those that are left.
  void Close();

 private:
  void Refill();
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closed_ || (!failing_ && warm_.size() < size_);
  }
  bool HasUrgentWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return closed_ || warm_.empty(); }

  const std::string directory_;
  const size_t size_;
  EventHub& events_;
  absl::Mutex mutex_;
  std::deque<std::shared_ptr<Supervisor>> warm_ ABSL_GUARDED_BY(mutex_);
  // After a failure, nothing is tried until the next Take.
  bool failing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread refiller_;
};

}  // namespace kvmsbx
