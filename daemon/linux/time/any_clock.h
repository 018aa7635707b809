// Any clock that a guest can name: one of the sandbox's, or the CPU time of a process or thread.
#pragma once

#include <memory>

#include "daemon/linux/task/process.h"

namespace kvmsbx {

class AnyClock {
 public:
  // EINVAL if `id` names no clock for this task.
  static Result<AnyClock> Find(Task& task, clockid_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  static AnyClock Monotonic() { return {}; }
  static AnyClock OfProcess(Process& process, bool user_time_only);

  bool counts_cpu() const { return counts_cpu_; }
  // EINVAL once its process or thread is gone.
  Result<Nanos> Now() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // How long it takes at least to advance by `amount`.
  Nanos SoonestAfter(Nanos amount) const;

 private:
  clockid_t id_ = CLOCK_MONOTONIC;
  bool counts_cpu_ = false;
  bool user_time_only_ = false;
  Kernel* kernel_ = nullptr;
  pid_t pid_ = 0, tid_ = 0;  // One of them, for a CPU clock.
};

}  // namespace kvmsbx
