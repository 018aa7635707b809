#include "vcpu/table_pool.h"

#include <cstring>

namespace kvmsbx::vcpu {
namespace {

// Forgetting makes live processes fault their pages in again, so it waits longer the more they map.
constexpr size_t kRetiredFloor = 1024;
constexpr size_t kRetiredPerLive = 8;

}  // namespace

Result<PhysAddr> TablePool::Allocate() {
  absl::MutexLock lock(&mutex_);
  if (live_ >= kMaxTables) return Errno{ENOMEM};
  if (reusable_.empty() && retired_.size() > kRetiredFloor + kRetiredPerLive * live_) {
    memory_.InvalidateAll();
    reusable_.swap(retired_);
  }
  PhysAddr table = 0;
  if (reusable_.empty()) {
    if (fresh_.size == 0) fresh_ = {TRY(memory_.AllocateBlock()), kBlockBytes};
    table = fresh_.start;
    fresh_ = {table + kPageBytes, fresh_.size - kPageBytes};
  } else {
    table = reusable_.back();
    reusable_.pop_back();
    std::memset(memory_.Host(table), 0, kPageBytes);
  }
  ++live_;
  return table;
}

void TablePool::Retire(const std::vector<PhysAddr>& tables) {
  absl::MutexLock lock(&mutex_);
  live_ -= tables.size();
  retired_.insert(retired_.end(), tables.begin(), tables.end());
}

}  // namespace kvmsbx::vcpu
