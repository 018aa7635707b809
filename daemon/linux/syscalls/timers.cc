#include "daemon/linux/kernel.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/time/process_timers.h"

namespace kvmsbx {
namespace {

using Finder = Result<Timer*> (*)(ProcessTimers&, int);

Result<Timer*> IntervalTimer(ProcessTimers& timers, int which) {
  tasks_mutex.AssertHeld();
  return timers.Interval(which);
}

Result<Timer*> PosixTimer(ProcessTimers& timers, int id) {
  tasks_mutex.AssertHeld();
  return TRY(timers.Find(id))->timer.get();
}

// Returns the old setting, and makes the new one if there is one.
Result<TimerSetting> Exchange(Task& task, Finder find, int id, std::optional<TimerSetting> setting,
                              bool absolute = false) {
  absl::MutexLock lock(&tasks_mutex);
  Timer* timer = TRY(find(*task.process().timers, id));
  const TimerSetting old = timer->Get();
  if (setting) TRY(timer->Set(*setting, absolute));
  return old;
}

template <typename Spec>
Result<TimerSetting> ReadSetting(Task& task, GuestPtr<Spec> from) {
  const Spec spec = TRY(task.memory().Read(from));
  return TimerSetting{TRY(ToNanos(spec.it_value)), TRY(ToNanos(spec.it_interval))};
}

itimerval ToItimerval(TimerSetting setting) {
  // An armed timer never reads as zero.
  if (setting.value > 0) setting.value = std::max(setting.value, kMicrosecond);
  return {ToTimeval(setting.interval), ToTimeval(setting.value)};
}

itimerspec ToItimerspec(TimerSetting setting) {
  return {ToTimespec(setting.interval), ToTimespec(setting.value)};
}

Result<> Getitimer(Task& task, int which, GuestPtr<itimerval> out) {
  return task.memory().Write(out, ToItimerval(TRY(Exchange(task, IntervalTimer, which, {}))));
}

Result<> Setitimer(Task& task, int which, GuestPtr<itimerval> wanted, GuestPtr<itimerval> old_out) {
  const TimerSetting setting = wanted ? TRY(ReadSetting(task, wanted)) : TimerSetting();
  return task.memory().WriteIfWanted(
      old_out, ToItimerval(TRY(Exchange(task, IntervalTimer, which, setting))));
}

Result<int64_t> Alarm(Task& task, unsigned seconds) {
  const Nanos left =
      TRY(Exchange(task, IntervalTimer, ITIMER_REAL, TimerSetting{seconds * kSecond})).value;
  return left == 0 ? 0
                   : std::max<int64_t>(1, left / kSecond + (left % kSecond >= kSecond / 2 ? 1 : 0));
}

Result<> CheckEvent(Task& task, const SignalEvent& event)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (event.notify == SIGEV_NONE) return {};
  if (event.signal < 1 || event.signal > kMaxSignal) return Errno{EINVAL};
  if (event.notify == SIGEV_SIGNAL || event.notify == SIGEV_THREAD) return {};
  const Task* thread =
      event.notify == SIGEV_THREAD_ID ? task.kernel().FindTask(event.thread) : nullptr;
  return thread != nullptr && thread->pid() == task.pid() ? Result<>() : Errno{EINVAL};
}

Result<> TimerDelete(Task& task, int id) {
  absl::MutexLock lock(&tasks_mutex);
  return task.process().timers->Delete(id);
}

Result<> TimerCreate(Task& task, clockid_t clock_id, GuestPtr<SignalEvent> given,
                     GuestPtr<int> id_out) {
  std::optional<SignalEvent> event;
  if (given) event = TRY(task.memory().Read(given));
  // These cannot time anything, or would have to wake the machine.
  if ((clock_id >= CLOCK_MONOTONIC_RAW && clock_id <= CLOCK_MONOTONIC_COARSE) ||
      clock_id == CLOCK_REALTIME_ALARM || clock_id == CLOCK_BOOTTIME_ALARM) {
    return Errno{EOPNOTSUPP};
  }
  int id = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    const AnyClock clock = TRY(AnyClock::Find(task, clock_id));
    if (event) TRY(CheckEvent(task, *event));
    id = TRY(task.process().timers->Create(clock, event));
  }
  const Result<> written = task.memory().Write(id_out, id);
  if (!written.ok()) (void)TimerDelete(task, id);
  return written;
}

Result<> TimerGettime(Task& task, int id, GuestPtr<itimerspec> out) {
  return task.memory().Write(out, ToItimerspec(TRY(Exchange(task, PosixTimer, id, {}))));
}

Result<> TimerSettime(Task& task, int id, int flags, GuestPtr<itimerspec> wanted,
                      GuestPtr<itimerspec> old_out) {
  if (!wanted) return Errno{EINVAL};
  const TimerSetting old = TRY(
      Exchange(task, PosixTimer, id, TRY(ReadSetting(task, wanted)), (flags & TIMER_ABSTIME) != 0));
  return task.memory().WriteIfWanted(old_out, ToItimerspec(old));
}

Result<int> TimerGetoverrun(Task& task, int id) {
  absl::MutexLock lock(&tasks_mutex);
  return TRY(task.process().timers->Find(id))->last_overrun;
}

const SyscallFamily kFamily(
    "Clocks and timers",
    {
        SYSCALL(getitimer, Getitimer),
        SYSCALL(setitimer, Setitimer),
        SYSCALL(alarm, Alarm),
        SYSCALL(timer_create, TimerCreate).Partial("the alarm clocks give EOPNOTSUPP"),
        SYSCALL(timer_delete, TimerDelete),
        SYSCALL(timer_gettime, TimerGettime),
        SYSCALL(timer_settime, TimerSettime),
        SYSCALL(timer_getoverrun, TimerGetoverrun),
    });

}  // namespace
}  // namespace kvmsbx
