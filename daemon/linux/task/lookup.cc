#include "daemon/linux/task/lookup.h"

namespace kvmsbx {
namespace {

Task* NewStandIn(Process& init) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Task* task = new Task(init.shared_from_this(), init.pid(),
                        std::make_shared<Credentials>(Credentials::For(0, 0)));
  task->name = "init";
  for (int cpu = 0; cpu < init.kernel().cpu_count(); ++cpu) CPU_SET(cpu, &task->affinity);
  return task;
}

}  // namespace

Result<Task*> TaskOrSelf(Task& caller, pid_t tid) {
  if (tid == 0) return &caller;
  if (tid == 1) {
    static Task* const stand_in = NewStandIn(*caller.kernel().FindProcess(1));
    return stand_in;
  }
  Task* found = caller.kernel().FindTask(tid);
  if (found == nullptr) return Errno{ESRCH};
  return found;
}

Result<Process*> ProcessOrSelf(Task& caller, pid_t tid) {
  return &TRY(TaskOrSelf(caller, tid))->process();
}

Result<Task*> InspectableTask(Task& caller, pid_t tid) {
  Task* found = caller.kernel().FindTask(tid);
  if (found == nullptr) return Errno{tid == 1 ? EPERM : ESRCH};
  if (found->pid() != caller.pid() &&
      !caller.credentials().MayInspect(found->credentials(), found->process().dumpable)) {
    return Errno{EPERM};
  }
  return found;
}

}  // namespace kvmsbx
