// Pages for guest page tables.
//
// KVM may keep a shadow of a table long after its tree is gone, and would use that shadow if the
// page became a table again. So freed pages wait until enough have gathered to be worth making KVM
// forget everything.
#pragma once

#include <vector>

#include "vcpu/physical_memory.h"

namespace kvmsbx::vcpu {

class TablePool {
 public:
  // For the whole sandbox: 1 GiB of tables, which can map 512 GiB.
  static constexpr size_t kMaxTables = size_t{1} << 18;

  explicit TablePool(PhysicalMemory& memory) : memory_(memory) {}

  // A page of zeros.
  Result<PhysAddr> Allocate();
  // No vCPU may run on the tree that held these again.
  void Retire(const std::vector<PhysAddr>& tables);

 private:
  PhysicalMemory& memory_;
  absl::Mutex mutex_;
  size_t live_ ABSL_GUARDED_BY(mutex_) = 0;
  PhysRange fresh_ ABSL_GUARDED_BY(mutex_);
  std::vector<PhysAddr> retired_ ABSL_GUARDED_BY(mutex_);
  std::vector<PhysAddr> reusable_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx::vcpu
