#include "vcpu/physical_memory.h"

#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/status.h"

namespace kvmsbx::vcpu {
namespace {

constexpr uint64_t kFirstSlotBytes = uint64_t{128} << 20;
constexpr uint64_t kLargestSlotBytes = uint64_t{4} << 30;
// These draw on the host's 65,530 mappings, which threads and the heap need too.
constexpr size_t kMaxFileBlocks = 32768, kMaxDividedBlocks = 4096;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// A slot that holds nothing and exists to be deleted.
constexpr uint32_t kFlushSlot = 0;
constexpr PhysRange kFlushRange = {PhysicalMemory::kStart, kPageBytes};

}  // namespace

absl::StatusOr<std::unique_ptr<PhysicalMemory>> PhysicalMemory::Create(int vm_fd,
                                                                       int address_bits) {
  const PhysAddr limit = std::min(kMaxEnd, uint64_t{1} << address_bits);
  auto* area = static_cast<uint8_t*>(
      mmap(nullptr, limit - kStart + kBlockBytes, PROT_NONE, kAnonymous, -1, 0));
  if (area == MAP_FAILED) return ErrnoStatus("reserving address space for guest memory");
  const size_t lead = -reinterpret_cast<uintptr_t>(area) % kBlockBytes;
  munmap(area, lead);
  munmap(area + lead + (limit - kStart), kBlockBytes - lead);
  return std::unique_ptr<PhysicalMemory>(new PhysicalMemory(vm_fd, area + lead, limit));
}

PhysicalMemory::PhysicalMemory(int vm_fd, uint8_t* base, PhysAddr limit)
    : vm_fd_(vm_fd),
      base_(base),
      limit_(limit),
      used_end_(kStart + kBlockBytes),
      slots_end_(used_end_) {}

PhysicalMemory::~PhysicalMemory() { munmap(base_, limit_ - kStart); }

Result<> PhysicalMemory::SetSlot(uint32_t slot, PhysRange range) {
  const kvm_userspace_memory_region region = {
      .slot = slot,
      .guest_phys_addr = range.start,
      .memory_size = range.size,
      .userspace_addr = reinterpret_cast<uintptr_t>(Host(range.start))};
  if (ioctl(vm_fd_, KVM_SET_USER_MEMORY_REGION, &region) != 0) return Errno{ENOMEM};
  return {};
}

Result<> PhysicalMemory::MapAnonymous(PhysRange range) {
  if (mmap(Host(range.start), range.size, PROT_READ | PROT_WRITE, kAnonymous | MAP_FIXED, -1, 0) ==
      MAP_FAILED) {
    return Errno{ENOMEM};
  }
  // Huge pages are asked for block by block, so that a small program stays small.
  madvise(Host(range.start), range.size, MADV_NOHUGEPAGE);
  return {};
}

Result<> PhysicalMemory::Grow() {
  const uint64_t doubled = std::clamp(slots_end_ - kStart, kFirstSlotBytes, kLargestSlotBytes);
  const PhysRange range = {slots_end_, std::min(doubled, limit_ - slots_end_)};
  if (range.size == 0) return Errno{ENOMEM};
  TRY(MapAnonymous(range));
  TRY(SetSlot(next_slot_, range));
  ++next_slot_;
  slots_end_ = range.end();
  return {};
}

Result<PhysAddr> PhysicalMemory::AllocateBlock() {
  absl::MutexLock lock(&mutex_);
  if (!free_blocks_.empty()) return free_blocks_.extract(free_blocks_.begin()).value();
  if (used_end_ == slots_end_) TRY(Grow());
  return std::exchange(used_end_, used_end_ + kBlockBytes);
}

void PhysicalMemory::FreeBlock(PhysAddr block) {
  absl::MutexLock lock(&mutex_);
  if (divided_blocks_.erase(block) != 0) madvise(Host(block), kBlockBytes, MADV_DODUMP);
  free_blocks_.insert(block);
}

Result<PhysAddr> PhysicalMemory::MapFile(int fd, uint64_t offset, bool writable) {
  if (file_blocks_ >= kMaxFileBlocks) return Errno{ENOMEM};
  const PhysAddr block = TRY(AllocateBlock());
  ++file_blocks_;
  // Never written, a private mapping shows the page cache too, and it lets a memfd be sealed.
  if (mmap(Host(block), kBlockBytes, writable ? PROT_READ | PROT_WRITE : PROT_READ,
           (writable ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED, fd,
           static_cast<off_t>(offset)) != MAP_FAILED) {
    return block;
  }
  const Errno error{errno};
  UnmapFile(block);  // A failed MAP_FIXED may leave a hole, which the monitor's heap could take.
  return error;
}

void PhysicalMemory::UnmapFile(PhysAddr block) {
  --file_blocks_;
  if (MapAnonymous({block, kBlockBytes}).ok()) FreeBlock(block);
}

void PhysicalMemory::Discard(PhysRange range) {
  madvise(Host(range.start), range.size, MADV_DONTNEED);
}

// When the host splits a mapping in a place where a huge page could be, it invalidates all 2 MiB. A
// flag on the block's last page, which changes nothing else, makes it two mappings for good.
void PhysicalMemory::Divide(PhysAddr block) {
  absl::MutexLock lock(&mutex_);
  if (divided_blocks_.size() < kMaxDividedBlocks && divided_blocks_.insert(block).second) {
    madvise(Host(block + kBlockBytes - kPageBytes), kPageBytes, MADV_DONTDUMP);
  }
}

void PhysicalMemory::Invalidate(PhysRange range) {
  for (const PhysAddr edge : {range.start, range.end()}) {
    if (edge % kBlockBytes != 0) Divide(edge & -kBlockBytes);
  }
  // On x86 a writable page is readable, so other threads go on undisturbed.
  ++invalidations_started_;
  const bool changed = mprotect(Host(range.start), range.size, PROT_WRITE) == 0;
  mprotect(Host(range.start), range.size, PROT_READ | PROT_WRITE);
  ++invalidations_finished_;
  if (!changed) InvalidateAll();  // The host had no mapping to spare.
}

void PhysicalMemory::InvalidateAll() {
  absl::MutexLock lock(&mutex_);
  // A translation that cannot be revoked is not survivable.
  if (!SetSlot(kFlushSlot, kFlushRange).ok() || !SetSlot(kFlushSlot, {kFlushRange.start, 0}).ok())
    abort();
}

void PhysicalMemory::Populate(PhysRange range) {
  madvise(Host(range.start), range.size, MADV_POPULATE_WRITE);
}

void PhysicalMemory::PopulateHuge(PhysAddr block) {
  madvise(Host(block), kBlockBytes, MADV_HUGEPAGE);
  Populate({block, kBlockBytes});
  madvise(Host(block), kBlockBytes, MADV_NOHUGEPAGE);
}

}  // namespace kvmsbx::vcpu
