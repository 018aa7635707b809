// The sandbox's clocks, and time as system calls pass it.
#pragma once

#include <sys/time.h>

#include <cstdint>
#include <ctime>
#include <limits>

#include "base/result.h"

namespace kvmsbx {

using Nanos = int64_t;

inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kForever = std::numeric_limits<Nanos>::max();

// A reading of CLOCK_MONOTONIC at which a wait ends.
struct Deadline {
  Nanos when = kForever;

  static Deadline After(Nanos delay);
  // When `clock` will read `time`. The clock must be one that ClockNow knows.
  static Deadline At(clockid_t clock, Nanos time);

  bool never() const { return when == kForever; }
  Nanos Remaining() const;  // Not below zero.
};

// What the guest reads from a clock that is not a CPU clock; EINVAL for any other.
Result<Nanos> ClockNow(clockid_t clock);
Nanos MonotonicNow();
Nanos RealtimeNow();

// EINVAL for a negative or denormal value; saturates at kForever.
Result<Nanos> ToNanos(const timespec& time);
Result<Nanos> ToNanos(const timeval& time);

inline timespec ToTimespec(Nanos time) { return {time / kSecond, time % kSecond}; }
inline timeval ToTimeval(Nanos time) { return {time / kSecond, time % kSecond / kMicrosecond}; }

}  // namespace kvmsbx
