// Finding the task that a system call names.
#pragma once

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

// The task `tid`, or the caller for 0. For init it is a stand-in of root's, which never runs and
// has no resources.
Result<Task*> TaskOrSelf(Task& caller, pid_t tid) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// The process of that task.
Result<Process*> ProcessOrSelf(Task& caller, pid_t tid) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// The task `tid`, if the caller may look inside it.
Result<Task*> InspectableTask(Task& caller, pid_t tid) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
