#include "daemon/linux/time/timer.h"

#include "daemon/linux/task/host_thread.h"

namespace kvmsbx {
namespace {

// However short an interval is, its expiries are counted no more often than this.
constexpr Nanos kShortestPeriod = 100 * kMicrosecond;

constinit std::atomic<uint32_t> queue_version = 0;
constinit bool serving ABSL_GUARDED_BY(tasks_mutex) = false;

Nanos SaturatingSum(Nanos a, Nanos b) { return a > kForever - b ? kForever : a + b; }

}  // namespace

Timer::Queue& Timer::TheQueue() {
  static auto* queue = new Queue;
  return *queue;
}

Timer::~Timer() { Unschedule(); }

void Timer::Unschedule() {
  if (place_) TheQueue().erase(*place_);
  place_.reset();
}

TimerSetting Timer::Get() const {
  if (setting_.value == 0) return setting_;
  return {std::max<Nanos>(1, setting_.value - clock_.Now().value_or(0)), setting_.interval};
}

Result<> Timer::Set(TimerSetting setting, bool absolute) {
  if (setting.value != 0 && !serving) {
    TRY(RunOnHostThread(Serve));
    serving = true;
  }
  if (setting.value != 0 && !absolute) {
    setting.value = SaturatingSum(setting.value, clock_.Now().value_or(0));
  }
  setting_ = setting.value == 0 ? TimerSetting() : setting;
  Check();
  if (place_ == TheQueue().begin()) {
    ++queue_version;
    WakeSleeper(queue_version);
  }
  return {};
}

// Fires if it is due, and decides when to look again.
void Timer::Check() {
  Unschedule();
  const Result<Nanos> now = setting_.value == 0 ? Errno{EINVAL} : clock_.Now();
  if (!now.ok()) return;
  Nanos shortest = 0;
  if (*now >= setting_.value) {
    const Nanos interval = setting_.interval;
    const Nanos missed = interval == 0 ? 0 : (*now - setting_.value) / interval;
    setting_.value =
        interval == 0 ? 0 : SaturatingSum(setting_.value + missed * interval, interval);
    action_(static_cast<uint64_t>(missed) + 1);
    if (interval == 0) return;
    shortest = kShortestPeriod;
  }
  const Nanos delay = std::max(shortest, clock_.SoonestAfter(setting_.value - *now));
  place_ = TheQueue().emplace(Deadline::After(delay).when, this);
}

void Timer::Serve() {
  for (;;) {
    uint32_t version = 0;
    Deadline next;
    {
      absl::MutexLock lock(&tasks_mutex);
      Queue& queue = TheQueue();
      const Nanos now = MonotonicNow();
      while (!queue.empty() && queue.begin()->first <= now) queue.begin()->second->Check();
      if (!queue.empty()) next.when = queue.begin()->first;
      version = queue_version;
    }
    SleepOn(queue_version, version, next.Remaining());
  }
}

}  // namespace kvmsbx
