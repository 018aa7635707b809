// The memory of one guest process: its mappings, and the pages that back them.
//
// address_space.cc changes the map, address_space_access.cc reads and writes through it, and
// address_space_fork.cc has what passes from one process to another.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <optional>

#include "daemon/linux/memory/call_sites.h"
#include "daemon/linux/memory/guest_memory.h"
#include "daemon/linux/memory/mapping.h"
#include "daemon/linux/memory/memory_map.h"

namespace kvmsbx {

namespace vcpu {
struct Placement;
}

class Machine;
class Pager;

// What two futex calls must have in common to mean the same word.
struct FutexKey {
  uint64_t device = 0;
  uint64_t object = 0;  // An inode, or an address space.
  uint64_t offset = 0;

  bool operator==(const FutexKey&) const = default;
};

class AddressSpace final : public GuestMemory {
 public:
  enum class Fault { kResolved, kUnmapped, kForbidden, kNoPage, kNoMemory };

  // Mappings with no address of their own go below `map_top`.
  static Result<std::shared_ptr<AddressSpace>> Create(Machine& machine, GuestAddr map_top);
  AddressSpace(Machine& machine, std::unique_ptr<Pager> pager, MemoryMap map);
  ~AddressSpace() override;
  Result<std::shared_ptr<AddressSpace>> Fork();

  Result<> ReadBytes(GuestAddr from, void* to, size_t size) override;
  Result<> WriteBytes(GuestAddr to, const void* from, size_t size) override;
  Result<PinnedBytes> Pin(std::span<const GuestRange> ranges, Access access, size_t skip) override;
  // These three need an aligned word. CompareExchange returns the value that it found.
  Result<uint32_t> LoadWord(GuestPtr<uint32_t> word);
  Result<uint32_t> CompareExchange(GuestPtr<uint32_t> word, uint32_t expected, uint32_t desired);
  Result<FutexKey> KeyOf(GuestPtr<uint32_t> word, bool process_private);

  // A page fault of the guest's.
  Fault HandleFault(GuestAddr address, Access access);
  // Takes away the pages of files that have shrunk. False if there were none.
  bool DropMissingPages();

  // Addresses are page-aligned, and ranges do not wrap.
  Result<GuestAddr> Map(MapRequest request);
  Result<> Unmap(GuestAddr start, uint64_t size);
  Result<> Protect(GuestAddr start, uint64_t size, int protection);
  Result<GuestAddr> Remap(GuestRange old, uint64_t new_size, int flags, GuestAddr target);
  // Makes part of a shared mapping show another part of its file.
  Result<> ChangeOffset(GuestRange range, uint64_t offset);
  // Changes attributes that do not affect pages. Like those below, ENOMEM if the range has a hole.
  Result<> Change(GuestRange range, absl::FunctionRef<Result<>(Mapping&)> change);
  Result<> Discard(GuestRange range, bool even_if_locked);
  Result<> Populate(GuestRange range, std::optional<Access> access);
  // One byte for each page: whether it has been given memory.
  Result<std::vector<uint8_t>> Residency(GuestRange range);
  // Returns where the heap ends afterwards.
  GuestAddr SetHeapEnd(GuestAddr end);
  // Makes every access to mappings of the files that `forbidden` picks raise SIGBUS.
  void Revoke(absl::FunctionRef<bool(const Mapping&)> forbidden);

  // A copy of the map, or of a part of it, in address order.
  std::vector<Mapping> Mappings(GuestAddr start = 0, GuestAddr end = ~GuestAddr{0}) const;
  // Of the whole space, or of the part in [start, end).
  MemoryUsage Usage(GuestAddr start = 0, GuestAddr end = ~GuestAddr{0}) const;
  // Without the resident sizes, and quick.
  MemoryUsage MappedUsage() const;
  uint64_t peak_resident_bytes() const;

  const ProgramLayout& layout() const { return layout_; }
  // Only before a task runs here.
  void SetLayout(ProgramLayout layout);

  // See CallSites.
  void RewriteCall(GuestAddr site);
  std::optional<GuestAddr> SiteOfTrampoline(GuestAddr address) const;
  void StopRewriting();

  // Each thread has a slot for its system calls.
  Result<vcpu::Placement> AddThread();
  void RemoveThread(const vcpu::Placement& placement);

  std::atomic<uint64_t> stack_limit = uint64_t{8} << 20;
  std::atomic<bool> lock_future_mappings = false;
  std::atomic<bool> no_huge_pages = false;
  std::atomic<int> membarrier_registrations = 0;

 private:
  void Unpin() override;
  // Calls `use(host)` while the page at `address` allows `access`.
  template <typename Use>
  Result<> WithPage(GuestAddr address, Access access, Use use);
  uint8_t* Translate(GuestAddr address, Access access) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // `wanted` is how many bytes the monitor is about to use, or zero for the guest's own fault.
  Fault Resolve(GuestAddr address, Access access, uint64_t wanted) ABSL_LOCKS_EXCLUDED(mutex_);
  const Mapping* GrowStack(GuestAddr address) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Result<Mapping> Describe(MapRequest& request);
  Result<GuestAddr> Place(GuestAddr hint, uint64_t size, int flags)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Code pages may be executable a little before the loader asks for that.
  void InheritLeaves(const Mapping& mapping) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FillAhead(const Mapping& mapping, int flags) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The caller drops what it returns after the lock, since closing a file takes other locks.
  [[nodiscard]] std::vector<Mapping> Remove(GuestAddr start, GuestAddr end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether the program sees nothing there.
  bool IsVacant(GuestAddr start, GuestAddr end) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Update(const Mapping& mapping) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> ForEachPart(GuestRange range, absl::FunctionRef<Result<>(Mapping&)> visit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Machine& machine_;
  mutable absl::Mutex mutex_;
  MemoryMap map_ ABSL_GUARDED_BY(mutex_);
  const std::unique_ptr<Pager> pager_;  // Used under mutex_.
  CallSites call_sites_ ABSL_GUARDED_BY(mutex_);
  bool may_rewrite_ ABSL_GUARDED_BY(mutex_) = true;
  GuestAddr heap_end_ ABSL_GUARDED_BY(mutex_) = 0;
  uint32_t slot_count_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> free_slots_ ABSL_GUARDED_BY(mutex_);
  ProgramLayout layout_;
};

}  // namespace kvmsbx
