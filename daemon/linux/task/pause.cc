#include "daemon/linux/task/pause.h"

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

void Pause::Run(Kernel& kernel, const std::function<void()>& work) {
  {
    absl::MutexLock lock(&tasks_mutex);
    while (phase_ != Phase::kNone) changed_.Wait(&tasks_mutex);
    phase_ = Phase::kGathering;
    for (const auto& [tid, task] : kernel.tasks) task->runner().Interrupt(Runner::kPause);
    while (parked_ != tasks_) {
      if (!changed_.WaitWithTimeout(&tasks_mutex, absl::Milliseconds(2))) continue;
      // One that was inside the stub has been let go on, and might not come out by itself.
      for (const auto& [tid, task] : kernel.tasks) {
        if (!task->runner().sleeping()) task->runner().Interrupt(Runner::kPause);
      }
    }
    phase_ = Phase::kWorking;
  }
  work();
  absl::MutexLock lock(&tasks_mutex);
  phase_ = Phase::kNone;
  changed_.SignalAll();
  for (const auto& [tid, task] : kernel.tasks) task->Wake();
}

void Pause::TaskStarted(Runner& runner) {
  ++tasks_;
  if (phase_ != Phase::kNone) runner.Interrupt(Runner::kPause);
}

void Pause::TaskFinished() {
  if (--tasks_ == parked_) changed_.SignalAll();
}

void Pause::WaitForNoTasks() {
  while (tasks_ != 0) changed_.Wait(&tasks_mutex);
}

void Pause::Park(Runner& runner) {
  absl::MutexLock lock(&tasks_mutex);
  if (++parked_ == tasks_) changed_.SignalAll();
  // A thread in execve cannot pause until the others of its process have gone.
  while (phase_ == Phase::kWorking || (phase_ == Phase::kGathering && !runner.killed())) {
    tasks_mutex.Unlock();
    runner.SleepUntilWoken();
    tasks_mutex.Lock();
  }
  --parked_;
  runner.Acknowledge(Runner::kPause);
}

}  // namespace kvmsbx
