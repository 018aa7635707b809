// A timer on any clock. One host thread serves them all, and sleeps when none is due.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "daemon/linux/time/any_clock.h"

namespace kvmsbx {

struct TimerSetting {
  Nanos value = 0;  // Zero: not armed.
  Nanos interval = 0;
};

// Every use of one, its destruction while armed included, needs tasks_mutex.
class Timer {
 public:
  // Runs with tasks_mutex held. Its argument is how many expiries have passed, at least one.
  using Action = std::function<void(uint64_t)>;

  Timer(AnyClock clock, Action action) : clock_(clock), action_(std::move(action)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // With the time that is left as its value.
  TimerSetting Get() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  Result<> Set(TimerSetting setting, bool absolute = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

 private:
  using Queue = std::multimap<Nanos, Timer*>;

  [[noreturn]] static void Serve();
  static Queue& TheQueue();
  void Check() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void Unschedule();

  const AnyClock clock_;
  const Action action_;
  TimerSetting setting_;  // Its value is a reading of the clock.
  std::optional<Queue::iterator> place_;
};

}  // namespace kvmsbx
