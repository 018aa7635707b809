// What it costs to leave the guest on this host. Every choice between paths follows from it.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

namespace kvmsbx {

class Machine;

// In cycles of the time stamp counter.
struct HostCosts {
  // Runs the stub on the calling thread.
  static absl::StatusOr<HostCosts> Measure(Machine& machine);

  uint64_t exit = 0;     // Out to the monitor and back.
  uint64_t syscall = 0;  // Into the stub and back.
};

}  // namespace kvmsbx
