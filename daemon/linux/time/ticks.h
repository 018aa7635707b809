// The clock tick of times() and /proc.
#pragma once

#include "daemon/linux/time/time.h"

namespace kvmsbx {

inline constexpr int kTicksPerSecond = 100;

constexpr clock_t ToTicks(Nanos time) { return time / (kSecond / kTicksPerSecond); }

}  // namespace kvmsbx
