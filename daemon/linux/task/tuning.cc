#include "daemon/linux/task/tuning.h"

#include <algorithm>

#include "daemon/linux/task/task.h"

namespace kvmsbx {

void InheritTuning(const Task& parent, Task& child) {
  child.affinity = parent.affinity;
  child.scheduling_policy = parent.scheduling_policy;
  child.nice = parent.tuning.reset_on_fork ? std::max(parent.nice, 0) : parent.nice;
  child.tuning = parent.tuning;
  child.tuning.reset_on_fork = false;
}

}  // namespace kvmsbx
