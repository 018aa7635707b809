// Brings every task to a halt outside the guest and between system calls.
#pragma once

#include <functional>

#include "daemon/linux/task/tasks_mutex.h"

namespace kvmsbx {

class Kernel;
class Runner;

class Pause {
 public:
  void Run(Kernel& kernel, const std::function<void()>& work) ABSL_LOCKS_EXCLUDED(tasks_mutex);

  // A task counts from its creation until its thread has nothing more to do for it.
  void TaskStarted(Runner& runner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void TaskFinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void WaitForNoTasks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  // A task calls this when it is asked to pause. It returns when the pause is over.
  void Park(Runner& runner) ABSL_LOCKS_EXCLUDED(tasks_mutex);

 private:
  enum class Phase { kNone, kGathering, kWorking };

  Phase phase_ ABSL_GUARDED_BY(tasks_mutex) = Phase::kNone;
  size_t tasks_ ABSL_GUARDED_BY(tasks_mutex) = 0;
  size_t parked_ ABSL_GUARDED_BY(tasks_mutex) = 0;
  absl::CondVar changed_;
};

}  // namespace kvmsbx
