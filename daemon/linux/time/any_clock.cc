#include "daemon/linux/time/any_clock.h"

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// A negative id is ~pid << 3, with these in its low bits.
constexpr int kKindMask = 3, kUserTimeKind = 1, kFileKind = 3, kPerThread = 4;

}  // namespace

AnyClock AnyClock::OfProcess(Process& process, bool user_time_only) {
  AnyClock clock;
  clock.counts_cpu_ = true;
  clock.user_time_only_ = user_time_only;
  clock.kernel_ = &process.kernel();
  clock.pid_ = process.pid();
  return clock;
}

Result<AnyClock> AnyClock::Find(Task& task, clockid_t id) {
  if (id >= 0 && id != CLOCK_PROCESS_CPUTIME_ID && id != CLOCK_THREAD_CPUTIME_ID) {
    TRY(ClockNow(id));
    AnyClock clock;
    clock.id_ = id;
    return clock;
  }
  if (id < 0 && (id & kKindMask) == kFileKind) return Errno{EINVAL};
  AnyClock clock = OfProcess(task.process(), id < 0 && (id & kKindMask) == kUserTimeKind);
  const pid_t named = id < 0 ? ~(id >> 3) : 0;
  if (id == CLOCK_THREAD_CPUTIME_ID || (id < 0 && (id & kPerThread) != 0)) {
    const Task* thread = named == 0 ? &task : task.kernel().FindTask(named);
    if (thread == nullptr || thread->pid() != task.pid()) return Errno{EINVAL};
    clock.tid_ = thread->tid();
  } else if (named != 0 && named != task.tid()) {
    clock.pid_ = named;
  }
  TRY(clock.Now());
  return clock;
}

Result<Nanos> AnyClock::Now() const {
  if (!counts_cpu_) return ClockNow(id_);
  const Process* process = kernel_->FindProcess(pid_);
  const Task* thread = kernel_->FindTask(tid_);
  if (process == nullptr || (tid_ != 0 && thread == nullptr)) return Errno{EINVAL};
  const ResourceUsage usage = thread != nullptr ? thread->Usage() : process->Usage();
  return usage.user_time + (user_time_only_ ? 0 : usage.system_time);
}

Nanos AnyClock::SoonestAfter(Nanos amount) const {
  if (!counts_cpu_) return amount;
  return std::max(kMillisecond, amount / (tid_ != 0 ? 1 : kernel_->cpu_count()));
}

}  // namespace kvmsbx
