// Resource limits and usage.
#include <sys/times.h>

#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"
#include "daemon/linux/time/ticks.h"

namespace kvmsbx {
namespace {

Result<> CheckMayLimit(Task& task, const Process& target)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (&target == &task.process()) return {};
  if (target.leader == nullptr) return Errno{EPERM};
  const Credentials& own = task.credentials();
  const Credentials& other = target.leader->credentials();
  if (other.uid.AllAre(own.uid.real) && other.gid.AllAre(own.gid.real)) return {};
  return own.Can(CAP_SYS_RESOURCE) ? Result<>() : Errno{EPERM};
}

// Gives the old limit, and sets a new one if there is one.
Result<rlimit> ExchangeLimit(Task& task, pid_t pid, int resource, std::optional<rlimit> next) {
  absl::MutexLock lock(&tasks_mutex);
  Process& target = *TRY(ProcessOrSelf(task, pid));
  TRY(CheckMayLimit(task, target));
  if (resource < 0 || resource >= RLIM_NLIMITS) return Errno{EINVAL};
  const rlimit old = target.GetLimit(resource);
  if (!next) return old;
  if (next->rlim_cur > next->rlim_max) return Errno{EINVAL};
  if (next->rlim_max > old.rlim_max) {
    if (!task.credentials().Can(CAP_SYS_RESOURCE)) return Errno{EPERM};
    if (resource == RLIMIT_NOFILE && next->rlim_max > task.kernel().max_open_files) {
      return Errno{EPERM};
    }
  }
  target.SetLimit(resource, *next);
  return old;
}

Result<> Getrlimit(Task& task, int resource, GuestPtr<rlimit> out) {
  return task.memory().Write(out, TRY(ExchangeLimit(task, 0, resource, std::nullopt)));
}

Result<> Setrlimit(Task& task, int resource, GuestPtr<rlimit> in) {
  TRY(ExchangeLimit(task, 0, resource, TRY(task.memory().Read(in))));
  return {};
}

Result<> Prlimit(Task& task, pid_t pid, int resource, GuestPtr<rlimit> in, GuestPtr<rlimit> out) {
  std::optional<rlimit> next;
  if (in) next = TRY(task.memory().Read(in));
  return task.memory().WriteIfWanted(out, TRY(ExchangeLimit(task, pid, resource, next)));
}

Result<ResourceUsage> UsageOf(Task& task, int who) {
  absl::MutexLock lock(&tasks_mutex);
  switch (who) {
    case RUSAGE_SELF:
      return task.process().Usage();
    case RUSAGE_CHILDREN:
      return task.process().children_usage;
    case RUSAGE_THREAD:
      return task.Usage();
    default:
      return Errno{EINVAL};
  }
}

Result<> Getrusage(Task& task, int who, GuestPtr<rusage> out) {
  return task.memory().Write(out, TRY(UsageOf(task, who)).ToRusage());
}

Result<clock_t> Times(Task& task, GuestPtr<tms> out) {
  const ResourceUsage own = TRY(UsageOf(task, RUSAGE_SELF));
  const ResourceUsage children = TRY(UsageOf(task, RUSAGE_CHILDREN));
  TRY(task.memory().WriteIfWanted(
      out, {ToTicks(own.user_time), ToTicks(own.system_time), ToTicks(children.user_time),
            ToTicks(children.system_time)}));
  return ToTicks(MonotonicNow());
}

const SyscallFamily kFamily(
    "Resource limits and usage",
    {
        SYSCALL(getrlimit, Getrlimit),
        SYSCALL(setrlimit, Setrlimit),
        SYSCALL(prlimit64, Prlimit),
        SYSCALL(getrusage, Getrusage).Partial("block I/O and preemptions are not counted"),
        SYSCALL(times, Times),
    });

}  // namespace
}  // namespace kvmsbx
