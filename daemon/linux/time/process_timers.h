// The timers of one process that send signals: setitimer's, POSIX timers and RLIMIT_CPU.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "daemon/linux/time/timer.h"

namespace kvmsbx {

// The kernel's struct sigevent.
struct SignalEvent {
  uint64_t value = 0;
  int signal = SIGALRM;
  int notify = SIGEV_SIGNAL;
  pid_t thread = 0;
  int padding[11] = {};
};

class ProcessTimers {
 public:
  struct Posix {
    std::unique_ptr<Timer> timer;
    int last_overrun = 0;
  };

  explicit ProcessTimers(Process& process) : process_(process) {}

  // `which` is an ITIMER_ constant.
  Result<Timer*> Interval(int which) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  // With no event, the timer sends SIGALRM with its own id.
  Result<int> Create(AnyClock clock, std::optional<SignalEvent> event)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  Result<Posix*> Find(int id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  Result<> Delete(int id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void NoteDelivery(const siginfo_t& info) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  void WatchCpuLimit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  void ClearPosix() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) { posix_.clear(); }
  void Clear() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

 private:
  void Expire(int id, const SignalEvent& event, uint64_t count)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  Process& process_;
  std::array<std::unique_ptr<Timer>, 3> interval_;
  std::unique_ptr<Timer> cpu_limit_;
  std::map<int, Posix> posix_;
  int next_id_ = 0;
};

}  // namespace kvmsbx
