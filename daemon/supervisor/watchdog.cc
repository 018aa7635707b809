#include "daemon/supervisor/watchdog.h"

#include <absl/time/clock.h>

#include <thread>

#include "daemon/supervisor/clock.h"

namespace kvmsbx {
namespace {

// About as fast as one core fills huge pages.
constexpr double kBytesPerCpuSecond = 8e9;
constexpr absl::Duration kSoonest = absl::Milliseconds(2);
// Often enough for a useful peak.
constexpr absl::Duration kLatest = absl::Milliseconds(50);
// The unused CPU share that a sandbox can save up.
constexpr absl::Duration kBurst = absl::Milliseconds(50);
// The monitor says how much of its time was the program's. It is believed up to this factor.
constexpr int kMostOverhead = 3;

void Wake() { kill(getpid(), Watchdog::kSignal); }

}  // namespace

Watchdog::Watchdog(MonitorProcess& monitor, bool throttle, Exceeded exceeded)
    : monitor_(monitor),
      throttle_(throttle),
      exceeded_(std::move(exceeded)),
      meter_(monitor.pid()) {
  sigevent event{.sigev_signo = kSignal, .sigev_notify = SIGEV_SIGNAL};
  if (clock_getcpuclockid(monitor.pid(), &cpu_clock_) != 0 ||
      timer_create(cpu_clock_, &event, &timer_) != 0) {
    perror("kvmsbx-supervisor: cannot watch the monitor's CPU clock");
    monitor.Signal(SIGKILL);
  }
  std::thread(&Watchdog::Run, this).detach();
}

void Watchdog::SetLimits(const Limits& limits) {
  const absl::MutexLock lock(&mutex_);
  limits_ = limits;
  if (!started_) {
    started_ = Now();
    cpu_at_start_ = ReadClock(cpu_clock_);
  }
  Wake();
}

void Watchdog::After(absl::Duration delay, std::function<void()> work) {
  const absl::MutexLock lock(&mutex_);
  work_.emplace(Now() + delay, std::move(work));
  Wake();
}

void Watchdog::Finish() {
  std::optional<Limits> limits;
  {
    const absl::MutexLock lock(&mutex_);
    finished_ = Now();
    limits = limits_;
  }
  // A program that fills /tmp may leave at the first ENOSPC.
  if (limits) CheckMemory(*limits);
}

void Watchdog::Report(v1::Usage& usage) {
  const absl::MutexLock lock(&mutex_);
  if (!started_) return;
  usage.set_wall_time_us(absl::ToInt64Microseconds(finished_.value_or(Now()) - *started_));
  // A monitor that was killed has told nothing.
  if (usage.cpu_time_us() == 0 && usage.syscalls().empty()) {
    usage.set_cpu_time_us(absl::ToInt64Microseconds(
        std::max(ReadClock(cpu_clock_) - cpu_at_start_, absl::ZeroDuration())));
  }
  usage.set_memory_bytes(finished_ ? 0 : meter_.Measure(kUnlimited));
  usage.set_peak_memory_bytes(
      std::max({peak_memory_, usage.memory_bytes(), usage.peak_memory_bytes()}));
}

void Watchdog::Run() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, kSignal);
  for (;;) {
    std::optional<Limits> limits;
    absl::Time started;
    {
      const absl::MutexLock lock(&mutex_);
      if (!finished_) limits = limits_;
      started = started_.value_or(started);
    }
    absl::Time wake_at = absl::InfiniteFuture();
    if (limits) {
      Watch(*limits);
      wake_at = started + limits->timeout;
      if (Now() >= wake_at) {
        exceeded_(v1::ExitStatus::REASON_TIMEOUT);
        wake_at = absl::InfiniteFuture();
      }
    }
    const absl::Duration until_work = RunDueWork();
    const absl::Duration sleep = std::min(until_work, wake_at - Now());
    const timespec timeout = absl::ToTimespec(std::max(sleep, absl::ZeroDuration()));
    sigtimedwait(&signals, nullptr, sleep == absl::InfiniteDuration() ? nullptr : &timeout);
  }
}

void Watchdog::Watch(const Limits& limits) {
  absl::Duration used = ReadClock(cpu_clock_);
  {
    const absl::MutexLock lock(&mutex_);
    used -= cpu_at_start_;
  }
  const absl::Duration next =
      std::min({CheckMemory(limits), CheckCpuTime(limits, used), Throttle(limits, used)});
  const itimerspec timer{.it_value = absl::ToTimespec(std::clamp(next, kSoonest, kLatest))};
  timer_settime(timer_, 0, &timer, nullptr);
}

absl::Duration Watchdog::CheckMemory(const Limits& limits) {
  uint64_t bytes;
  {
    const absl::MutexLock lock(&mutex_);
    bytes = meter_.Measure(limits.memory);
    peak_memory_ = std::max(peak_memory_, bytes);
  }
  if (bytes < limits.memory) {
    return absl::Seconds(static_cast<double>(limits.memory - bytes) / kBytesPerCpuSecond);
  }
  exceeded_(v1::ExitStatus::REASON_MEMORY_LIMIT);
  // Far past the limit, there is no time for an orderly end.
  if (bytes - limits.memory > std::max<uint64_t>(limits.memory, 256 << 20))
    monitor_.Signal(SIGKILL);
  return kSoonest;
}

absl::Duration Watchdog::CheckCpuTime(const Limits& limits, absl::Duration used) {
  if (used < limits.cpu_time) return limits.cpu_time - used;
  internal::Command inspect;
  inspect.mutable_inspect();
  const auto answer = monitor_.Call(inspect);
  const absl::Duration claimed =
      absl::Microseconds(answer.ok() ? answer->usage().cpu_time_us() : 0);
  const absl::Duration left = limits.cpu_time - std::max(claimed, used / kMostOverhead);
  if (left <= absl::ZeroDuration()) exceeded_(v1::ExitStatus::REASON_CPU_TIME_LIMIT);
  return left;
}

absl::Duration Watchdog::Throttle(const Limits& limits, absl::Duration used) {
  const absl::Duration cost = used - std::exchange(charged_, used);
  if (!throttle_ || limits.cpus == 0) return kLatest;
  paid_until_ = std::max(paid_until_ + cost / limits.cpus, Now() - kBurst);
  if (const absl::Duration debt = paid_until_ - Now(); debt > absl::ZeroDuration()) {
    monitor_.Signal(SIGSTOP);
    absl::SleepFor(debt);
    monitor_.Signal(SIGCONT);
  }
  return kBurst * limits.cpus / 2;
}

absl::Duration Watchdog::RunDueWork() {
  for (;;) {
    std::function<void()> work;
    {
      const absl::MutexLock lock(&mutex_);
      if (work_.empty()) return absl::InfiniteDuration();
      const absl::Duration left = work_.begin()->first - Now();
      if (left > absl::ZeroDuration()) return left;
      work = std::move(work_.extract(work_.begin()).mapped());
    }
    work();
  }
}

}  // namespace kvmsbx
