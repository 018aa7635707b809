// Guest-physical space: one host reservation, handed out in 2 MiB blocks. Memory slots cover only
// the part that has been needed, since a slot costs time and kernel memory by its size.
#pragma once

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <memory>
#include <set>

#include "base/result.h"
#include "vcpu/x86.h"

namespace kvmsbx::vcpu {

using PhysAddr = uint64_t;

struct PhysRange {
  PhysAddr start = 0;
  uint64_t size = 0;

  PhysAddr end() const { return start + size; }
};

class PhysicalMemory {
 public:
  // The first 4 GiB are left out: KVM has its own uses for some addresses there.
  static constexpr PhysAddr kStart = uint64_t{4} << 30;
  static constexpr PhysAddr kMaxEnd = uint64_t{512} << 30;

  static absl::StatusOr<std::unique_ptr<PhysicalMemory>> Create(int vm_fd, int address_bits);
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory();

  template <typename T = uint8_t>
  T* Host(PhysAddr address) const {
    return reinterpret_cast<T*>(base_ + (address - kStart));
  }

  // Anonymous zeros, not yet resident.
  Result<PhysAddr> AllocateBlock();
  // The block must be as AllocateBlock gave it.
  void FreeBlock(PhysAddr block);

  // A block that shows 2 MiB of a host file, shared with the host's page cache.
  Result<PhysAddr> MapFile(int fd, uint64_t offset, bool writable);
  void UnmapFile(PhysAddr block);

  // KVM does not see the monitor edit a page table. It forgets a translation, on every vCPU, only
  // when the host mapping of its target changes. These make such a change.
  //
  // Anonymous pages become zeros and file pages keep their contents.
  void Discard(PhysRange range);
  // For anonymous pages, which keep their contents.
  void Invalidate(PhysRange range);
  // Forgets every translation and every shadow of a page table.
  void InvalidateAll();
  // An Invalidate can make KVM_RUN fail as if memory were missing. A failure is real only if these
  // say that none was under way: `finished` before the run equals `started` after it.
  uint64_t invalidations_started() const { return invalidations_started_; }
  uint64_t invalidations_finished() const { return invalidations_finished_; }

  // Makes anonymous pages resident ahead of use.
  void Populate(PhysRange range);
  void PopulateHuge(PhysAddr block);

 private:
  PhysicalMemory(int vm_fd, uint8_t* base, PhysAddr limit);
  Result<> Grow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> SetSlot(uint32_t slot, PhysRange range);
  Result<> MapAnonymous(PhysRange range);
  void Divide(PhysAddr block);

  const int vm_fd_;
  uint8_t* const base_;
  const PhysAddr limit_;
  std::atomic<uint64_t> invalidations_started_ = 0, invalidations_finished_ = 0;
  std::atomic<size_t> file_blocks_ = 0;
  absl::Mutex mutex_;
  std::set<PhysAddr> free_blocks_ ABSL_GUARDED_BY(mutex_);
  std::set<PhysAddr> divided_blocks_ ABSL_GUARDED_BY(mutex_);
  PhysAddr used_end_ ABSL_GUARDED_BY(mutex_);
  PhysAddr slots_end_ ABSL_GUARDED_BY(mutex_);
  uint32_t next_slot_ ABSL_GUARDED_BY(mutex_) = 1;
};

}  // namespace kvmsbx::vcpu
