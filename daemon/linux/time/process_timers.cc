#include "daemon/linux/time/process_timers.h"

#include <bit>
#include <climits>

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxPosixTimers = 4096;

}  // namespace

Result<Timer*> ProcessTimers::Interval(int which) {
  constexpr std::array kSignals = {SIGALRM, SIGVTALRM, SIGPROF};
  const auto index = static_cast<size_t>(which);
  if (index >= interval_.size()) return Errno{EINVAL};
  if (!interval_[index]) {
    const AnyClock clock = which == ITIMER_REAL
                               ? AnyClock::Monotonic()
                               : AnyClock::OfProcess(process_, which == ITIMER_VIRTUAL);
    interval_[index] =
        std::make_unique<Timer>(clock, [this, which, signal = kSignals[index]](uint64_t) {
          tasks_mutex.AssertHeld();
          // A profiler wants the signal in a thread that is using the processor.
          for (Task* task : process_.tasks) {
            if (which == ITIMER_REAL) break;
            if (task->StateLetter() != 'R' || (task->blocked_signals() & SignalBit(signal)) != 0)
              continue;
            (void)task->SendSignal(KernelSignal(signal));
            return;
          }
          (void)process_.SendSignal(KernelSignal(signal));
        });
  }
  return interval_[index].get();
}

Result<int> ProcessTimers::Create(AnyClock clock, std::optional<SignalEvent> event) {
  if (posix_.size() >= std::min<rlim_t>(kMaxPosixTimers, process_.Limit(RLIMIT_SIGPENDING))) {
    return Errno{EAGAIN};
  }
  int id = 0;
  do {
    id = std::exchange(next_id_, next_id_ == INT_MAX ? 0 : next_id_ + 1);
  } while (posix_.contains(id));
  const SignalEvent what = event.value_or(SignalEvent{.value = static_cast<uint64_t>(id)});
  posix_[id].timer = std::make_unique<Timer>(clock, [this, id, what](uint64_t count) {
    tasks_mutex.AssertHeld();
    if (what.notify != SIGEV_NONE) Expire(id, what, count);
  });
  return id;
}

void ProcessTimers::Expire(int id, const SignalEvent& event, uint64_t count) {
  Task* thread = nullptr;
  if (event.notify == SIGEV_THREAD_ID) {
    thread = process_.kernel().FindTask(event.thread);
    if (thread == nullptr || thread->pid() != process_.pid()) return;
  }
  const auto capped = [](uint64_t overrun) {
    return static_cast<int>(std::min<uint64_t>(overrun, INT_MAX));
  };
  if (siginfo_t* queued = (thread != nullptr ? thread->signals : process_.signals).FindTimer(id)) {
    queued->si_overrun = capped(static_cast<uint64_t>(queued->si_overrun) + count);
    return;
  }
  siginfo_t info = KernelSignal(event.signal);
  info.si_code = SI_TIMER;
  info.si_timerid = id;
  info.si_overrun = capped(count - 1);
  info.si_value = std::bit_cast<sigval>(event.value);
  (void)(thread != nullptr ? thread->SendSignal(info) : process_.SendSignal(info));
}

Result<ProcessTimers::Posix*> ProcessTimers::Find(int id) {
  const auto found = posix_.find(id);
  if (found == posix_.end()) return Errno{EINVAL};
  return &found->second;
}

Result<> ProcessTimers::Delete(int id) {
  return posix_.erase(id) == 1 ? Result<>() : Errno{EINVAL};
}

void ProcessTimers::NoteDelivery(const siginfo_t& info) {
  if (Result<Posix*> posix = Find(info.si_timerid); posix.ok()) {
    (*posix)->last_overrun = info.si_overrun;
  }
}

void ProcessTimers::WatchCpuLimit() {
  const rlim_t seconds = process_.Limit(RLIMIT_CPU);
  if (seconds >= kForever / kSecond) return cpu_limit_.reset();
  cpu_limit_ = std::make_unique<Timer>(AnyClock::OfProcess(process_, false), [this](uint64_t) {
    tasks_mutex.AssertHeld();
    const ResourceUsage usage = process_.Usage();
    const auto used = static_cast<rlim_t>((usage.user_time + usage.system_time) / kSecond);
    const bool hard = used >= process_.GetLimit(RLIMIT_CPU).rlim_max;
    (void)process_.SendSignal(KernelSignal(hard ? SIGKILL : SIGXCPU));
  });
  (void)cpu_limit_->Set({std::max<Nanos>(1, static_cast<Nanos>(seconds) * kSecond), kSecond},
                        /*absolute=*/true);
}

void ProcessTimers::Clear() {
  interval_ = {};
  cpu_limit_.reset();
  ClearPosix();
}

}  // namespace kvmsbx
