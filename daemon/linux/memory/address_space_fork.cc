#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/memory/page_entry.h"
#include "daemon/linux/memory/pager.h"

namespace kvmsbx {
namespace {

using page::IsPrivateWritable;
using vcpu::kBlockBytes;

// Fork copies this much at once, as that is cheaper than the faults of sharing it would be.
constexpr uint64_t kForkCopyBytes = uint64_t{8} << 20;
// A larger process copies only its small mappings, such as stacks and library data.
constexpr uint64_t kForkCopySmallBytes = uint64_t{256} << 10;

// If the only file in the leaf table at `base` is a program or library, its key in the LeafCache.
std::optional<LeafCache::Key> KeyOfLeaf(const MemoryMap& map, GuestAddr base) {
  std::optional<LeafCache::Key> key;
  for (const Mapping* next = map.Next(base); next != nullptr && next->start < base + kBlockBytes;
       next = map.Next(next->end)) {
    if (!next->backing) continue;
    if (next->shared || next->dont_fork || !next->backing->on_read_only_mount() ||
        (key && key->first != next->backing)) {
      return std::nullopt;
    }
    if (!key) key = {next->backing, next->OffsetOf(base)};
  }
  return key;
}

}  // namespace

AddressSpace::~AddressSpace() {
  for (const GuestAddr base : pager_->LeafBases()) {
    if (auto key = KeyOfLeaf(map_, base)) machine_.leaves().Put(*key, pager_->GiveUpLeaf(base));
  }
}

void AddressSpace::InheritLeaves(const Mapping& mapping) {
  const GuestAddr end = EndOfFile(mapping);
  for (GuestAddr base = mapping.start & -kBlockBytes; base < end; base += kBlockBytes) {
    PhysAddr frame = 0;
    GuestAddr frame_address = 0;
    const auto fits = [&](GuestAddr address, uint64_t entry) {
      if (address < mapping.start || address >= end || !page::Allows(entry, Access::kRead))
        return false;
      if (frame == 0 || frame % kBlockBytes + (address - frame_address) >= kBlockBytes) {
        frame = mapping.backing->Frame(mapping.host_fd, mapping.OffsetOf(address)).value_or(0);
        frame_address = address;
      }
      return page::FrameOf(entry) == frame + (address - frame_address);
    };
    pager_->AdoptLeaf(base, machine_.leaves(), {mapping.backing, mapping.OffsetOf(base)}, fits);
  }
}

Result<std::shared_ptr<AddressSpace>> AddressSpace::Fork() {
  auto pager =
      std::make_unique<Pager>(machine_.frames(), TRY(vcpu::PageTables::Create(machine_.vm())));
  absl::MutexLock lock(&mutex_);
  for (const GuestAddr base : pager_->LeafBases()) {
    const std::optional<LeafCache::Key> key = KeyOfLeaf(map_, base);
    if (!key) continue;
    pager->AdoptLeaf(base, machine_.leaves(), *key, [this](GuestAddr address, uint64_t entry) {
      return ((pager_->Entry(address) ^ entry) & ~vcpu::pte::kAccessed) == 0;
    });
  }
  MemoryMap map = map_;
  const bool small = pager_->anonymous_bytes() <= kForkCopyBytes;
  const bool others_may_write = slot_count_ - free_slots_.size() > 1;
  uint64_t budget = kForkCopyBytes;
  std::vector<const Mapping*> to_copy;
  for (const auto& [end, mapping] : map_.by_end()) {
    if (mapping.dont_fork || mapping.locked) (void)map.Remove(mapping.start, end);
    if (mapping.dont_fork) continue;
    if (mapping.locked) {
      Mapping unlocked = mapping;
      unlocked.locked = false;
      map.Insert(std::move(unlocked));
    }
    if (mapping.wipe_on_fork) continue;
    MemoryUsage usage;
    if (!small && IsPrivateWritable(mapping)) pager_->CountResident({mapping.start, end}, usage);
    if (IsPrivateWritable(mapping) &&
        usage.anonymous_bytes <= std::min(budget, kForkCopySmallBytes)) {
      budget -= usage.anonymous_bytes;
      to_copy.push_back(&mapping);
    } else {
      TRY(pager_->Fork(mapping, /*copy_now=*/false, *pager));
    }
  }
  // The child must see one moment of the parent: a thread that writes meanwhile waits in a fault.
  for (const Mapping* mapping : to_copy) {
    if (!others_may_write) break;
    Mapping frozen = *mapping;
    frozen.protection = (frozen.protection | PROT_READ) & ~PROT_WRITE;
    pager_->Protect(frozen);
  }
  Result<> copied;
  for (const Mapping* mapping : to_copy) {
    if (copied.ok()) copied = pager_->Fork(*mapping, /*copy_now=*/true, *pager);
    if (others_may_write) pager_->Protect(*mapping);
  }
  TRY(copied);

  auto child = std::make_shared<AddressSpace>(machine_, std::move(pager), std::move(map));
  child->layout_ = layout_;
  child->stack_limit = stack_limit.load();
  child->no_huge_pages = no_huge_pages.load();
  child->membarrier_registrations = membarrier_registrations.load();
  absl::MutexLock child_lock(&child->mutex_);
  child->heap_end_ = heap_end_;
  child->call_sites_ = call_sites_;
  child->may_rewrite_ = may_rewrite_;
  return child;
}

}  // namespace kvmsbx
