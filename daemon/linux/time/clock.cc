#include "daemon/linux/time/clock.h"

#include <absl/synchronization/mutex.h>

#include <algorithm>

namespace kvmsbx {
namespace {

using vcpu::ClockScale;

// Short enough that the host's clock cannot be steered more than a few microseconds away.
constexpr Nanos kScaleLifetime = 10 * kMillisecond;
// A smaller change in the distance between two host clocks is noise in reading them.
constexpr Nanos kSmallestStep = 200 * kMicrosecond;

constinit uint64_t kilohertz = 1'000'000;
constinit ClockScale own_scale = {};
constinit ClockScale* guest_scale = nullptr;
ABSL_CONST_INIT absl::Mutex renewal_mutex(absl::kConstInit);

Nanos Offset(clockid_t clock, Nanos old) {
  // Read on both sides, in case the thread is descheduled in between.
  const Nanos before = HostClock(CLOCK_MONOTONIC), time = HostClock(clock);
  const Nanos most = time - before, least = time - HostClock(CLOCK_MONOTONIC);
  return old > least - kSmallestStep && old < most + kSmallestStep ? old : most;
}

void Renew() {
  absl::MutexLock lock(&renewal_mutex);
  if (Nanos now = 0; own_scale.Read(nullptr, now)) return;
  const Nanos realtime = Offset(CLOCK_REALTIME, own_scale.realtime_offset);
  const Nanos boottime = Offset(CLOCK_BOOTTIME, own_scale.boottime_offset);
  uint64_t ticks = 0;
  Nanos host = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    ticks = Cycles();
    host = HostClock(CLOCK_MONOTONIC);
    if (Cycles() - ticks < ToCycles(2 * kMicrosecond)) break;
  }
  // Time never goes back: if the old scale ran ahead, the new one runs slow to make up for it.
  const Nanos old_end =
      own_scale.base_nanos +
      static_cast<Nanos>(own_scale.valid_ticks * own_scale.multiplier >> ClockScale::kShift);
  const Nanos base = std::max(host, old_end);
  const auto span =
      static_cast<uint64_t>(kScaleLifetime - std::min(base - host, kScaleLifetime / 100));
  for (ClockScale* scale : {&own_scale, guest_scale}) {
    ++scale->sequence;
    scale->base_ticks = ticks;
    scale->valid_ticks = ToCycles(kScaleLifetime);
    scale->multiplier = (span << ClockScale::kShift) / ToCycles(kScaleLifetime);
    scale->base_nanos = base;
    scale->realtime_offset = realtime;
    scale->boottime_offset = boottime;
    ++scale->sequence;
  }
}

Nanos Read(clockid_t clock, const std::atomic<int64_t>* offset) {
  if (guest_scale == nullptr) return HostClock(clock);
  Nanos now = 0;
  while (!own_scale.Read(offset, now)) Renew();
  return now;
}

Result<Nanos> Combine(int64_t seconds, int64_t fraction, Nanos unit) {
  if (seconds < 0 || fraction < 0 || fraction >= kSecond / unit) return Errno{EINVAL};
  return seconds >= kForever / kSecond ? kForever : seconds * kSecond + fraction * unit;
}

}  // namespace

void StartClock(ClockScale& published, uint64_t counter_kilohertz, bool in_guest) {
  if (counter_kilohertz == 0) return;
  kilohertz = counter_kilohertz;
  if (in_guest) guest_scale = &published;
}

uint64_t ToCycles(Nanos time) { return static_cast<uint64_t>(time) * kilohertz / kMillisecond; }

Nanos FromCycles(uint64_t cycles) {
  return static_cast<Nanos>(cycles / kilohertz * kMillisecond +
                            cycles % kilohertz * kMillisecond / kilohertz);
}

Nanos HostClock(clockid_t clock) {
  timespec now = {};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

Nanos MonotonicNow() { return Read(CLOCK_MONOTONIC, nullptr); }
Nanos RealtimeNow() { return Read(CLOCK_REALTIME, &own_scale.realtime_offset); }

Result<Nanos> ClockNow(clockid_t clock) {
  switch (clock) {
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
      return MonotonicNow();
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_ALARM:
      return RealtimeNow();
    case CLOCK_BOOTTIME:
    case CLOCK_BOOTTIME_ALARM:
      return Read(CLOCK_BOOTTIME, &own_scale.boottime_offset);
    // The host stamps files by its coarse clock, and programs compare such stamps with this.
    case CLOCK_REALTIME_COARSE:
    case CLOCK_TAI:
      return HostClock(clock);
    default:
      return Errno{EINVAL};
  }
}

Result<Nanos> ToNanos(const timespec& time) { return Combine(time.tv_sec, time.tv_nsec, 1); }
Result<Nanos> ToNanos(const timeval& time) {
  return Combine(time.tv_sec, time.tv_usec, kMicrosecond);
}

Deadline Deadline::After(Nanos delay) {
  if (delay == kForever) return {};
  if (delay <= 0) return {0};
  const Nanos now = MonotonicNow();
  return {delay >= kForever - now ? kForever : now + delay};
}

Deadline Deadline::At(clockid_t clock, Nanos time) {
  if (time == kForever || clock == CLOCK_MONOTONIC) return {time};
  return After(time - ClockNow(clock).value_or(0));
}

Nanos Deadline::Remaining() const {
  if (never() || when <= 0) return std::max<Nanos>(when, 0);
  return std::max<Nanos>(0, when - MonotonicNow());
}

}  // namespace kvmsbx
