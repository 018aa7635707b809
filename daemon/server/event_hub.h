// The latest events of all sandboxes. A reader that falls behind loses events and holds up no one.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <deque>
#include <set>

#include "base/status.h"
#include "proto/process.pb.h"

namespace kvmsbx {

class EventHub {
 public:
  static constexpr size_t kCapacity = 8192;

  void Publish(v1::Event event);

  // Passes events to `deliver`, oldest first, until it returns false or none are left. With
  // `follow`, waits for more until `stop_fd` is readable or the hub closes.
  absl::Status Read(bool follow, int stop_fd, absl::FunctionRef<bool(const v1::Event&)> deliver);

  void Close();

 private:
  void WakeReaders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  std::deque<v1::Event> events_ ABSL_GUARDED_BY(mutex_);
  uint64_t first_ ABSL_GUARDED_BY(mutex_) = 0;     // How many came before `events_`.
  std::set<int> waiting_ ABSL_GUARDED_BY(mutex_);  // The eventfds of readers that have caught up.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace kvmsbx
