// What Linux remembers about a thread for its signals, its exit and its futexes.
#pragma once

#include <csignal>
#include <memory>
#include <optional>

#include "daemon/linux/memory/guest_ptr.h"
#include "daemon/linux/signal/signal_set.h"
#include "daemon/linux/task/tasks_mutex.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Task;

// The guest's stack_t.
struct AlternateStack {
  GuestAddr base = 0;
  int flags = SS_DISABLE;
  int padding = 0;
  uint64_t size = 0;
};

// Only the task itself uses the fields that no lock guards.
struct ThreadState {
  AlternateStack alternate_stack;
  // The mask to go back to when the current call returns.
  std::optional<SignalSet> saved_mask;
  // The last exception, which every later signal frame shows.
  uint64_t trap_number = 0, trap_error = 0, trap_address = 0;
  // Blocked signals that it is waiting for.
  SignalSet awaited_signals ABSL_GUARDED_BY(tasks_mutex) = 0;
  bool stopped ABSL_GUARDED_BY(tasks_mutex) = false;
  bool exited ABSL_GUARDED_BY(tasks_mutex) = false;
  bool released_futexes ABSL_GUARDED_BY(tasks_mutex) = false;

  GuestPtr<uint32_t> clear_child_tid;
  GuestAddr robust_list ABSL_GUARDED_BY(tasks_mutex) = 0;
  // Waits until this task leaves its memory.
  std::shared_ptr<Task> vfork_parent ABSL_GUARDED_BY(tasks_mutex);
  Nanos default_timer_slack = 50 * kMicrosecond;
  Nanos timer_slack = default_timer_slack;
};

}  // namespace kvmsbx
