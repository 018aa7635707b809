#include <sys/timex.h>

#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/time/any_clock.h"

namespace kvmsbx {
namespace {

Result<Nanos> Now(Task& task, clockid_t id) {
  if (Result<Nanos> now = ClockNow(id); now.ok()) return now;
  absl::MutexLock lock(&tasks_mutex);
  return TRY(AnyClock::Find(task, id)).Now();
}

bool IsCoarse(clockid_t id) { return id == CLOCK_REALTIME_COARSE || id == CLOCK_MONOTONIC_COARSE; }

Result<> ClockGettime(Task& task, clockid_t id, GuestPtr<timespec> out) {
  return task.memory().Write(out, ToTimespec(TRY(Now(task, id))));
}

Result<> ClockGetres(Task& task, clockid_t id, GuestPtr<timespec> out) {
  TRY(Now(task, id));
  timespec resolution = {0, 1};
  if (IsCoarse(id)) clock_getres(id, &resolution);
  return task.memory().WriteIfWanted(out, resolution);
}

Result<> Gettimeofday(Task& task, GuestPtr<timeval> out, GuestPtr<struct timezone> zone_out) {
  TRY(task.memory().WriteIfWanted(out, ToTimeval(RealtimeNow())));
  return task.memory().WriteIfWanted(zone_out, {});
}

Result<time_t> Time(Task& task, GuestPtr<time_t> out) {
  const time_t now = RealtimeNow() / kSecond;
  TRY(task.memory().WriteIfWanted(out, now));
  return now;
}

Result<> SleepUntil(Task& task, clockid_t id, Nanos end) {
  for (;;) {
    const Nanos left = end - TRY(Now(task, id));
    if (left <= 0) return {};
    // A CPU clock has to be watched.
    const Nanos step = ClockNow(id).ok() ? left : std::min(left, kMillisecond);
    const Result<> slept = task.Block(Deadline::After(step));
    if (!slept.ok() && !slept.Is(ETIMEDOUT)) return NotRestartable(slept.error());
  }
}

Result<> ClockNanosleep(Task& task, clockid_t id, int flags, GuestPtr<timespec> time,
                        GuestPtr<timespec> left_out) {
  const Nanos start = TRY(Now(task, id));
  if (IsCoarse(id) || id == CLOCK_MONOTONIC_RAW || id == CLOCK_THREAD_CPUTIME_ID)
    return Errno{EOPNOTSUPP};
  const Nanos amount = TRY(ToNanos(TRY(task.memory().Read(time))));
  if ((flags & TIMER_ABSTIME) != 0) return SleepUntil(task, id, amount);
  if (!ClockNow(id).ok()) return SleepUntil(task, id, start + std::min(amount, kForever - start));

  const Deadline deadline = task.DeadlineAfter(amount);
  const Result<> slept = SleepUntil(task, CLOCK_MONOTONIC, deadline.when);
  if (slept.error() == Errno::kRestartNoHandler) {
    TRY(task.memory().WriteIfWanted(left_out, ToTimespec(deadline.Remaining())));
  }
  return slept;
}

Result<> Nanosleep(Task& task, GuestPtr<timespec> time, GuestPtr<timespec> left_out) {
  return ClockNanosleep(task, CLOCK_MONOTONIC, 0, time, left_out);
}

Result<> ClockSettime(Task& task, clockid_t id, GuestPtr<timespec> time) {
  if (id != CLOCK_REALTIME) return Errno{EINVAL};
  TRY(ToNanos(TRY(task.memory().Read(time))));
  return Errno{EPERM};
}

Result<> Settimeofday(Task& task, GuestPtr<timeval> time) {
  if (time) TRY(ToNanos(TRY(task.memory().Read(time))));
  return Errno{EPERM};
}

Result<int> ClockAdjtime(Task& task, clockid_t id, GuestPtr<timex> state) {
  const unsigned modes = TRY(task.memory().Read(state)).modes;
  TRY(Now(task, id));
  if (id != CLOCK_REALTIME) return Errno{EOPNOTSUPP};
  if (modes != 0 && modes != ADJ_OFFSET_SS_READ) return Errno{EPERM};
  constexpr long kNominalTick = 10000;
  TRY(task.memory().Write(state, {.modes = modes,
                                  .status = STA_UNSYNC,
                                  .precision = 1,
                                  .time = ToTimeval(RealtimeNow()),
                                  .tick = kNominalTick}));
  return TIME_ERROR;
}

Result<int> Adjtimex(Task& task, GuestPtr<timex> state) {
  return ClockAdjtime(task, CLOCK_REALTIME, state);
}

constexpr char kHostsClock[] = "the clock is the host's, so changing it gives EPERM";

const SyscallFamily kFamily("Clocks and timers",
                            {
                                SYSCALL(clock_gettime, ClockGettime),
                                SYSCALL(clock_getres, ClockGetres),
                                SYSCALL(gettimeofday, Gettimeofday),
                                SYSCALL(time, Time),
                                SYSCALL(nanosleep, Nanosleep).OwnThread(),
                                SYSCALL(clock_nanosleep, ClockNanosleep).OwnThread(),
                                SYSCALL(clock_settime, ClockSettime).Partial(kHostsClock),
                                SYSCALL(settimeofday, Settimeofday).Partial(kHostsClock),
                                SYSCALL(adjtimex, Adjtimex).Partial(kHostsClock),
                                SYSCALL(clock_adjtime, ClockAdjtime).Partial(kHostsClock),
                            });

}  // namespace
}  // namespace kvmsbx
