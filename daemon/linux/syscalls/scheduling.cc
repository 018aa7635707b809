// Priorities, scheduling policies and affinity. They are kept, checked and inherited as on Linux,
// but the host schedules every guest thread alike.
#include <linux/sched.h>

#include <algorithm>
#include <cstring>

#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"

namespace kvmsbx {
namespace {

constexpr int kMinNice = -20;
constexpr int kMaxNice = 19;
constexpr int kMaxRealtimePriority = 99;
constexpr int kKeepPolicy = -1;
constexpr Nanos kTimeSlice = 4 * kMillisecond;

// <linux/ioprio.h> has these, but it is not valid C++.
enum IoClass { kIoNone, kIoRealtime, kIoBestEffort, kIoIdle };
constexpr int kIoClassShift = 13;
constexpr int kIoFieldMask = 7;
constexpr int kIoWhoProcess = 1;  // Groups and users follow, as they follow PRIO_PROCESS.

// <linux/sched/types.h> has this, but cannot be included beside <sched.h>.
struct SchedAttr {
  uint32_t size;
  int32_t policy;
  uint64_t flags;
  int32_t nice;
  int32_t priority;
  uint64_t runtime, deadline, period;
  uint32_t util_min, util_max;
};
constexpr size_t kFirstSchedAttrSize = offsetof(SchedAttr, util_min);

// Niceness as the raw getpriority and RLIMIT_NICE count it: 40 is the most favoured, 1 the least.
constexpr int ToFavour(int nice) { return kMaxNice + 1 - nice; }

bool MayTakeNice(const Task& task, const Task& target, int nice) {
  return static_cast<rlim_t>(ToFavour(nice)) <= target.process().Limit(RLIMIT_NICE) ||
         task.credentials().Can(CAP_SYS_NICE);
}

Result<> CheckMaySchedule(const Task& task, const Task& target)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  const Credentials& own = task.credentials();
  const Credentials& other = target.credentials();
  const bool owns = own.uid.effective == other.uid.real || own.uid.effective == other.uid.effective;
  const bool equal = (other.permitted & ~own.permitted) == 0;
  return (owns && equal) || own.Can(CAP_SYS_NICE) ? Result<>() : Errno{EPERM};
}

// The tasks that a PRIO_* and an id name: at least one.
Result<std::vector<Task*>> Select(Task& task, int which, int who)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (which == PRIO_PROCESS) return std::vector<Task*>{TRY(TaskOrSelf(task, who))};
  if (which != PRIO_PGRP && which != PRIO_USER) return Errno{EINVAL};
  const auto key = [which](const Task& of) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
    return which == PRIO_PGRP ? of.process().group->id
                              : static_cast<int>(of.credentials().uid.real);
  };
  if (who == 0) who = key(task);
  std::vector<Task*> chosen;
  for (const auto& [tid, candidate] : task.kernel().tasks) {
    if (key(*candidate) == who) chosen.push_back(candidate);
  }
  if (chosen.empty()) return Errno{ESRCH};
  return chosen;
}

Result<int> Getpriority(Task& task, int which, int who) {
  absl::MutexLock lock(&tasks_mutex);
  int nice = kMaxNice;
  for (const Task* target : TRY(Select(task, which, who))) nice = std::min(nice, target->nice);
  return ToFavour(nice);
}

Result<> SetNice(const Task& task, Task& target, int nice)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  TRY(CheckMaySchedule(task, target));
  if (nice < target.nice && !MayTakeNice(task, target, nice)) return Errno{EACCES};
  target.nice = nice;
  return {};
}

Result<> Setpriority(Task& task, int which, int who, int nice) {
  absl::MutexLock lock(&tasks_mutex);
  Result<> result;
  for (Task* target : TRY(Select(task, which, who))) {
    const Result<> one = SetNice(task, *target, std::clamp(nice, kMinNice, kMaxNice));
    if (!one.ok()) result = one;
  }
  return result;
}

Result<int> IoprioGet(Task& task, int which, int who) {
  if (which < kIoWhoProcess) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  int best = std::numeric_limits<int>::max();
  for (const Task* target : TRY(Select(task, which - kIoWhoProcess, who))) {
    best = std::min(best, target->tuning.io_priority);
  }
  return best;
}

Result<> IoprioSet(Task& task, int which, int who, int priority) {
  const int io_class = priority >> kIoClassShift & kIoFieldMask;
  const int level = priority & kIoFieldMask;
  const Credentials& own = task.credentials();
  if (io_class == kIoRealtime && !own.Can(CAP_SYS_NICE) && !own.Can(CAP_SYS_ADMIN)) {
    return Errno{EPERM};
  }
  if (io_class > kIoIdle || (io_class == kIoNone && level != 0) || which < kIoWhoProcess) {
    return Errno{EINVAL};
  }
  absl::MutexLock lock(&tasks_mutex);
  for (Task* target : TRY(Select(task, which - kIoWhoProcess, who))) {
    TRY(CheckMaySchedule(task, *target));
    target->tuning.io_priority = static_cast<uint16_t>(priority);
  }
  return {};
}

Result<int> MaxPriority(Task&, int policy) {
  switch (policy) {
    case SCHED_FIFO:
    case SCHED_RR:
      return kMaxRealtimePriority;
    case SCHED_OTHER:
    case SCHED_BATCH:
    case SCHED_IDLE:
    case SCHED_DEADLINE:
      return 0;
    default:
      return Errno{EINVAL};
  }
}

Result<int> MinPriority(Task& task, int policy) {
  return std::min(TRY(MaxPriority(task, policy)), 1);
}

struct Schedule {
  int policy = kKeepPolicy;
  int priority = 0;
  bool reset_on_fork = false;
  std::optional<int> nice;
};

Result<> ApplySchedule(Task& task, pid_t tid, Schedule next) {
  absl::MutexLock lock(&tasks_mutex);
  Task& target = *TRY(TaskOrSelf(task, tid));
  if (next.policy == kKeepPolicy) {
    next.policy = target.scheduling_policy;
    next.reset_on_fork = target.tuning.reset_on_fork;
  }
  if (next.priority < TRY(MinPriority(task, next.policy)) ||
      next.priority > TRY(MaxPriority(task, next.policy))) {
    return Errno{EINVAL};
  }
  // Real time cannot be given, so it is refused, as in a container with no real-time budget.
  if (next.priority != 0 || next.policy == SCHED_DEADLINE) return Errno{EPERM};
  TRY(CheckMaySchedule(task, target));

  const int nice = next.policy == SCHED_IDLE ? target.nice : next.nice.value_or(target.nice);
  const bool wakes = target.scheduling_policy == SCHED_IDLE && next.policy != SCHED_IDLE;
  if ((wakes || nice < target.nice) && !MayTakeNice(task, target, nice)) return Errno{EPERM};
  if (target.tuning.reset_on_fork && !next.reset_on_fork && !task.credentials().Can(CAP_SYS_NICE)) {
    return Errno{EPERM};
  }
  target.scheduling_policy = next.policy;
  target.tuning.reset_on_fork = next.reset_on_fork;
  target.nice = nice;
  return {};
}

Result<SchedAttr> ScheduleOf(Task& task, pid_t tid) {
  if (tid < 0) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  const Task& target = *TRY(TaskOrSelf(task, tid));
  return SchedAttr{.policy = target.scheduling_policy,
                   .flags = target.tuning.reset_on_fork ? SCHED_FLAG_RESET_ON_FORK : 0U,
                   .nice = target.nice};
}

Result<> SetScheduler(Task& task, pid_t tid, int policy, GuestPtr<int> priority) {
  if (tid < 0 || policy < 0 || !priority) return Errno{EINVAL};
  return ApplySchedule(task, tid,
                       {.policy = policy & ~SCHED_RESET_ON_FORK,
                        .priority = TRY(task.memory().Read(priority)),
                        .reset_on_fork = (policy & SCHED_RESET_ON_FORK) != 0});
}

Result<int> GetScheduler(Task& task, pid_t tid) {
  const SchedAttr schedule = TRY(ScheduleOf(task, tid));
  return schedule.policy | (schedule.flags ? SCHED_RESET_ON_FORK : 0);
}

Result<> SetParam(Task& task, pid_t tid, GuestPtr<int> priority) {
  if (tid < 0 || !priority) return Errno{EINVAL};
  return ApplySchedule(task, tid, {.priority = TRY(task.memory().Read(priority))});
}

Result<> GetParam(Task& task, pid_t tid, GuestPtr<int> priority) {
  if (!priority) return Errno{EINVAL};
  return task.memory().Write(priority, TRY(ScheduleOf(task, tid)).priority);
}

// A newer program's larger structure is accepted if what we do not know of it is zero.
Result<SchedAttr> ReadAttr(Task& task, GuestPtr<SchedAttr> in) {
  size_t size = TRY(task.memory().Read(in.As<uint32_t>()));
  if (size == 0) size = kFirstSchedAttrSize;
  if (size >= kFirstSchedAttrSize && size <= kPageSize) {
    std::vector<char> bytes = TRY(task.memory().ReadArray(in.As<char>(), size));
    bytes.resize(std::max(size, sizeof(SchedAttr)));
    if (std::all_of(bytes.begin() + sizeof(SchedAttr), bytes.end(), std::logical_not())) {
      SchedAttr attr;
      memcpy(&attr, bytes.data(), sizeof attr);
      return attr;
    }
  }
  TRY(task.memory().Write(in.As<uint32_t>(), sizeof(SchedAttr)));
  return Errno{E2BIG};
}

Result<> SetAttr(Task& task, pid_t tid, GuestPtr<SchedAttr> in, unsigned flags) {
  if (!in || tid < 0 || flags != 0) return Errno{EINVAL};
  const SchedAttr attr = TRY(ReadAttr(task, in));
  if (attr.policy < 0 || (attr.flags & ~uint64_t{SCHED_FLAG_ALL})) return Errno{EINVAL};
  if (attr.flags & SCHED_FLAG_UTIL_CLAMP) return Errno{EOPNOTSUPP};
  Schedule next = {.policy = attr.flags & SCHED_FLAG_KEEP_POLICY ? kKeepPolicy : attr.policy,
                   .reset_on_fork = (attr.flags & SCHED_FLAG_RESET_ON_FORK) != 0};
  if (!(attr.flags & SCHED_FLAG_KEEP_PARAMS)) {
    next.priority = attr.priority;
    next.nice = std::clamp(attr.nice, kMinNice, kMaxNice);
  }
  return ApplySchedule(task, tid, next);
}

Result<> GetAttr(Task& task, pid_t tid, GuestPtr<SchedAttr> out, unsigned size, unsigned flags) {
  if (!out || size < kFirstSchedAttrSize || size > kPageSize || flags != 0) return Errno{EINVAL};
  SchedAttr attr = TRY(ScheduleOf(task, tid));
  attr.size = std::min<uint32_t>(size, sizeof attr);
  return task.memory().WriteBytes(out.address(), &attr, attr.size);
}

Result<> GetInterval(Task& task, pid_t tid, GuestPtr<timespec> out) {
  TRY(ScheduleOf(task, tid));
  return task.memory().Write(out, ToTimespec(kTimeSlice));
}

Result<size_t> GetAffinity(Task& task, pid_t tid, unsigned room, GuestPtr<cpu_set_t> out) {
  const size_t size = CPU_ALLOC_SIZE(task.kernel().cpu_count());
  if (room < size || room % sizeof(uint64_t) != 0) return Errno{EINVAL};
  cpu_set_t affinity;
  {
    absl::MutexLock lock(&tasks_mutex);
    affinity = TRY(TaskOrSelf(task, tid))->affinity;
  }
  TRY(task.memory().WriteBytes(out.address(), &affinity, size));
  return size;
}

Result<> SetAffinity(Task& task, pid_t tid, unsigned size, GuestPtr<cpu_set_t> in) {
  const int count = task.kernel().cpu_count();
  cpu_set_t affinity = {};
  TRY(task.memory().ReadBytes(in.address(), &affinity,
                              std::min<size_t>(size, CPU_ALLOC_SIZE(count))));
  for (int cpu = count; cpu < CPU_SETSIZE; ++cpu) CPU_CLR(cpu, &affinity);

  absl::MutexLock lock(&tasks_mutex);
  Task& target = *TRY(TaskOrSelf(task, tid));
  TRY(CheckMaySchedule(task, target));
  if (CPU_COUNT(&affinity) == 0) return Errno{EINVAL};
  target.affinity = affinity;
  return {};
}

constexpr char kRecorded[] = "kept and inherited, but the host schedules all threads alike";
constexpr char kNoRealtime[] = "real-time and deadline policies give EPERM";

const SyscallFamily kFamily("Scheduling",
                            {
                                SYSCALL(getpriority, Getpriority),
                                SYSCALL(setpriority, Setpriority).Partial(kRecorded),
                                SYSCALL(ioprio_get, IoprioGet),
                                SYSCALL(ioprio_set, IoprioSet).Partial(kRecorded),
                                SYSCALL(sched_get_priority_max, MaxPriority),
                                SYSCALL(sched_get_priority_min, MinPriority),
                                SYSCALL(sched_getscheduler, GetScheduler),
                                SYSCALL(sched_setscheduler, SetScheduler).Partial(kNoRealtime),
                                SYSCALL(sched_getparam, GetParam),
                                SYSCALL(sched_setparam, SetParam),
                                SYSCALL(sched_getattr, GetAttr),
                                SYSCALL(sched_setattr, SetAttr).Partial(kNoRealtime),
                                SYSCALL(sched_rr_get_interval, GetInterval),
                                SYSCALL(sched_getaffinity, GetAffinity),
                                SYSCALL(sched_setaffinity, SetAffinity)
                                    .Partial("it steers getcpu, but pins no host thread"),
                            });

}  // namespace
}  // namespace kvmsbx
