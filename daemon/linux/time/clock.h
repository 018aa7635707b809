// Keeps the scale by which the monitor and the guest's vDSO both read the time stamp counter, so
// that the two always agree and follow the host's clocks.
#pragma once

#include "daemon/linux/time/time.h"
#include "vcpu/guest/abi.h"

namespace kvmsbx {

// Without `in_guest`, or before this call, every reading is the host's own.
void StartClock(vcpu::ClockScale& published, uint64_t counter_kilohertz, bool in_guest);

// The time stamp counter, for measuring short spans cheaply.
inline uint64_t Cycles() { return __builtin_ia32_rdtsc(); }
uint64_t ToCycles(Nanos time);
Nanos FromCycles(uint64_t cycles);

Nanos HostClock(clockid_t clock);

}  // namespace kvmsbx
