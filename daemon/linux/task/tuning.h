// Settings of a task that programs set and read back, but that the host's scheduler never sees.
#pragma once

#include <cstdint>

#include "daemon/linux/task/tasks_mutex.h"

namespace kvmsbx {

class Task;

struct Tuning {
  bool reset_on_fork = false;
  int io_priority = 0;
  int memory_policy = 0;  // MPOL_*, with its flags.
  bool memory_policy_has_node = false;
  uint32_t personality = 0;
};

// Gives a new task its parent's affinity, niceness, scheduling policy and tuning.
void InheritTuning(const Task& parent, Task& child) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
