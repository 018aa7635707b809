// Holds a sandbox to its limits on memory, CPU share, CPU time and wall time, from outside.
//
// Its thread is woken by a timer on the monitor's CPU clock, so an idle sandbox costs nothing. The
// nearer memory is to its limit, the sooner it looks again.
#pragma once

#include <absl/synchronization/mutex.h>

#include <csignal>
#include <functional>
#include <map>

#include "daemon/supervisor/memory_meter.h"
#include "daemon/supervisor/monitor_process.h"
#include "policy/policy.h"

namespace kvmsbx {

class Watchdog {
 public:
  // Every thread of the supervisor must block it.
  static constexpr int kSignal = SIGALRM;

  using Exceeded = std::function<void(v1::ExitStatus::Reason)>;

  // With `throttle`, it enforces the CPU share by stopping the monitor. It is never destroyed.
  Watchdog(MonitorProcess& monitor, bool throttle, Exceeded exceeded);

  // The first call starts the clocks.
  void SetLimits(const Limits& limits);
  // Runs `work` on the watchdog's thread.
  void After(absl::Duration delay, std::function<void()> work);
  // Takes a last look at the limits, and then stops watching them.
  void Finish();

  // Sets the figures that are measured from outside.
  void Report(v1::Usage& usage);

 private:
  [[noreturn]] void Run();
  // These return how long the monitor may run, or the watchdog sleep, before the next look.
  absl::Duration CheckMemory(const Limits& limits);
  absl::Duration CheckCpuTime(const Limits& limits, absl::Duration used);
  absl::Duration Throttle(const Limits& limits, absl::Duration used);
  absl::Duration RunDueWork();
  void Watch(const Limits& limits);

  MonitorProcess& monitor_;
  const bool throttle_;
  const Exceeded exceeded_;
  clockid_t cpu_clock_ = 0;
  timer_t timer_ = nullptr;

  absl::Mutex mutex_;
  std::optional<Limits> limits_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> started_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> finished_ ABSL_GUARDED_BY(mutex_);
  absl::Duration cpu_at_start_ ABSL_GUARDED_BY(mutex_);
  MemoryMeter meter_ ABSL_GUARDED_BY(mutex_);
  uint64_t peak_memory_ ABSL_GUARDED_BY(mutex_) = 0;
  std::multimap<absl::Time, std::function<void()>> work_ ABSL_GUARDED_BY(mutex_);

  // The thread's own: when the CPU time used so far will have been earned.
  absl::Time paid_until_ = absl::InfinitePast();
  absl::Duration charged_;
};

}  // namespace kvmsbx
