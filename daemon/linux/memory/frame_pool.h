// The anonymous pages of all the sandbox's processes.
//
// A guest's first touch of a page is several times cheaper when the page is resident already. So
// some freed frames stay resident, and callers say whether new ones are worth populating ahead.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <span>

#include "daemon/linux/memory/range_set.h"
#include "vcpu/physical_memory.h"

namespace kvmsbx {

using vcpu::PhysAddr;
using vcpu::PhysRange;

class FramePool {
 public:
  enum class Use {
    kMaybe,     // Zeros that may never be touched.
    kLikely,    // Zeros that are about to be.
    kOverwrite  // Any contents: the caller fills them.
  };

  explicit FramePool(vcpu::PhysicalMemory& memory) : memory_(memory) {}

  vcpu::PhysicalMemory& memory() const { return memory_; }
  // Counts frames that have never been touched too.
  uint64_t used_bytes() const { return used_bytes_; }

  // Free frames that cost nothing more to use.
  uint64_t resident_free_bytes();

  // Spare time: makes a few more frames resident, if they have been running out.
  void Prepare();

  // At least one page and at most `size` bytes.
  Result<PhysRange> Allocate(uint64_t size, Use use);
  // A whole block of zeros on a huge host page, if the host has one.
  Result<PhysRange> AllocateHuge();
  // `reachable` says that a vCPU may still have translations to the frames.
  void Free(PhysRange frames, bool reachable);

  // A frame has one owner, and one more for each Share.
  void Share(std::span<const PhysAddr> frames);
  bool IsShared(PhysAddr frame);
  // Gives up a share, unless the caller is the last owner.
  bool Unshare(PhysAddr frame);

 private:
  using Counts = std::array<uint32_t, vcpu::kPagesPerTable>;

  Result<PhysRange> TakeClean(uint64_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint32_t& OtherOwners(PhysAddr frame) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  vcpu::PhysicalMemory& memory_;
  std::atomic<uint64_t> used_bytes_ = 0;
  std::atomic<uint64_t> wanted_bytes_ = 0;
  absl::Mutex mutex_;
  RangeSet clean_ ABSL_GUARDED_BY(mutex_);     // Zeros, not resident.
  RangeSet resident_ ABSL_GUARDED_BY(mutex_);  // With old contents.
  absl::flat_hash_map<PhysAddr, std::unique_ptr<Counts>> other_owners_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
