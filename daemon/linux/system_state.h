// The sandbox as a whole machine, as sysinfo and /proc describe it.
#pragma once

#include <cstdint>

#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Kernel;

// Agrees with the guest's CLOCK_BOOTTIME.
inline Nanos Uptime() { return *ClockNow(CLOCK_BOOTTIME); }

// The kinds of file system that the sandbox itself provides.
inline constexpr const char* kFilesystemNames[] = {"sysfs", "tmpfs", "proc", "devpts"};

struct SystemMemory {
  static SystemMemory Of(const Kernel& kernel);

  uint64_t total;
  uint64_t free;
};

}  // namespace kvmsbx
