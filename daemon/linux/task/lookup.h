// Finding the task that a system call names.
#pragma once

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

// The task `tid`, or the caller for 0.
inline Result<Task*> TaskOrSelf(Task& caller, pid_t tid)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Task* found = tid == 0 ? &caller : caller.kernel().FindTask(tid);
  if (found == nullptr) return Errno{ESRCH};
  return found;
}

// The process of the thread `tid`, or the caller's for 0. Unlike TaskOrSelf, it finds init.
inline Result<Process*> ProcessOrSelf(Task& caller, pid_t tid)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (Process* process = caller.kernel().FindProcess(tid)) return process;
  return &TRY(TaskOrSelf(caller, tid))->process();
}

// The task `tid`, if the caller may look inside it.
inline Result<Task*> InspectableTask(Task& caller, pid_t tid)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Task* found = caller.kernel().FindTask(tid);
  if (found == nullptr) return Errno{tid == 1 ? EPERM : ESRCH};
  if (found->pid() != caller.pid() &&
      !caller.credentials().MayInspect(found->credentials(), found->process().dumpable)) {
    return Errno{EPERM};
  }
  return found;
}

}  // namespace kvmsbx
