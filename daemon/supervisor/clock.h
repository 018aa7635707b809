// Clocks that setting the date does not move.
#pragma once

#include <absl/time/time.h>

#include <ctime>

namespace kvmsbx {

inline absl::Duration ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return absl::DurationFromTimespec(now);
}

// For deadlines. Its epoch is the host's boot.
inline absl::Time Now() { return absl::UnixEpoch() + ReadClock(CLOCK_MONOTONIC); }

}  // namespace kvmsbx
