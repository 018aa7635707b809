#include "daemon/linux/memory/address_space.h"

#include <cstring>

#include "daemon/linux/machine.h"
#include "daemon/linux/memory/page_entry.h"
#include "daemon/linux/memory/pager.h"
#include "vcpu/vcpu.h"

namespace kvmsbx {
namespace {

using page::IsPrivateWritable;
using vcpu::kBlockBytes;
using vcpu::kUserTop;
using Use = FramePool::Use;

constexpr int kAllRights = PROT_READ | PROT_WRITE | PROT_EXEC;
// Above where a position-independent program and its heap go.
constexpr GuestAddr kMapZoneStart = 0x5800'0000'0000;
constexpr RangeSet::Range kLow32Bits = {uint64_t{1} << 30, uint64_t{2} << 30};

// How much of a new mapping gets page table entries before it is touched.
constexpr uint64_t kAnonymousAhead = 8 * kPageSize;
constexpr uint64_t kRecycledAhead = 64 * kPageSize;
constexpr uint64_t kFileAhead = uint64_t{64} << 20;
constexpr uint64_t kProgramDataAhead = uint64_t{2} << 20;

// Libraries go above the other mappings, each in page tables of its own for the LeafCache, and far
// apart, so that the addresses that their rewritten calls must jump to are free.
constexpr uint64_t kLibraryZoneBytes = uint64_t{64} << 30;
constexpr uint64_t kLargeLibraryBytes = uint64_t{128} << 10;
constexpr uint64_t kLibrarySpacing = uint64_t{24} << 20;

constexpr char kHeapLabel[] = "[heap]";

bool Fits(GuestAddr start, uint64_t size) { return size <= kUserTop && start <= kUserTop - size; }

Mapping Anonymous(GuestAddr start, GuestAddr end) {
  return {.start = start,
          .end = end,
          .protection = PROT_READ | PROT_WRITE,
          .max_protection = kAllRights};
}

}  // namespace

Result<std::shared_ptr<AddressSpace>> AddressSpace::Create(Machine& machine, GuestAddr map_top) {
  auto pager =
      std::make_unique<Pager>(machine.frames(), TRY(vcpu::PageTables::Create(machine.vm())));
  return std::make_shared<AddressSpace>(machine, std::move(pager),
                                        MemoryMap({kMapZoneStart, map_top - kLibraryZoneBytes}));
}

AddressSpace::AddressSpace(Machine& machine, std::unique_ptr<Pager> pager, MemoryMap map)
    : machine_(machine), map_(std::move(map)), pager_(std::move(pager)) {}

Result<Mapping> AddressSpace::Describe(MapRequest& request) {
  Mapping mapping = {.protection = request.protection & kAllRights,
                     .max_protection = kAllRights,
                     .shared = (request.flags & MAP_SHARED) != 0,
                     .grows_down = (request.flags & MAP_GROWSDOWN) != 0,
                     .locked = (request.flags & MAP_LOCKED) != 0 || lock_future_mappings,
                     .no_huge_pages = no_huge_pages,
                     .file = std::move(request.file),
                     .label = request.label};
  const MapSource& source = request.source;
  if (mapping.grows_down && (mapping.shared || source.host_fd >= 0)) return Errno{EINVAL};
  if (source.host_fd < 0) {
    if (!mapping.shared) return mapping;
    if (mapping.file && !source.writable) mapping.max_protection &= ~PROT_WRITE;
    if ((mapping.protection & ~mapping.max_protection) != 0) return Errno{EACCES};
    mapping.backing = TRY(machine_.mapped_files().CreateZeros(request.size));
    mapping.host_fd = mapping.backing->own_fd();
    return mapping;
  }

  if (!source.executable) mapping.max_protection &= ~PROT_EXEC;
  if ((mapping.protection & ~mapping.max_protection) != 0) return Errno{EPERM};
  if (mapping.shared) {
    auto writable =
        source.writable ? machine_.mapped_files().Open(source.host_fd, true) : Errno{EACCES};
    if (!writable.ok() && (mapping.protection & PROT_WRITE) != 0) return writable.error();
    if (writable.ok()) mapping.backing = *std::move(writable);
    if (!mapping.backing) mapping.max_protection &= ~PROT_WRITE;
  }
  if (!mapping.backing) mapping.backing = TRY(machine_.mapped_files().Open(source.host_fd, false));
  mapping.host_fd = source.host_fd;
  mapping.offset = request.offset;
  return mapping;
}

Result<GuestAddr> AddressSpace::Place(GuestAddr hint, uint64_t size, int flags) {
  if (map_.full()) return Errno{ENOMEM};
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0) {
    if (!Fits(hint, size)) return Errno{ENOMEM};
    if (hint < MemoryMap::kLowest) return Errno{EPERM};
    if ((flags & MAP_FIXED_NOREPLACE) != 0 && !IsVacant(hint, hint + size)) return Errno{EEXIST};
    return hint;
  }
  if (hint != 0) hint = std::max(hint, MemoryMap::kLowest);
  if (hint != 0 && Fits(hint, size) && IsVacant(hint, hint + size)) return hint;
  std::optional<GuestAddr> gap;
  if ((flags & MAP_DENYWRITE) != 0 && size >= kLargeLibraryBytes) {
    gap = map_.FindGapIn({map_.zone_end(), map_.zone_end() + kLibraryZoneBytes},
                         size + kLibrarySpacing);
    if (gap) gap = (*gap + kBlockBytes - 1) & -kBlockBytes;
  }
  if ((flags & MAP_32BIT) != 0) {
    gap = map_.FindGapIn(kLow32Bits, size);
  } else if (!gap) {
    gap = map_.FindGap(size);
  }
  if (!gap) return Errno{ENOMEM};
  return *gap;
}

// Failures are left for the faults that follow to report.
void AddressSpace::FillAhead(const Mapping& mapping, int flags) {
  if (mapping.protection == PROT_NONE) return;
  const auto first = [&](uint64_t size) {
    return Pager::Range{mapping.start, mapping.start + std::min(size, mapping.size())};
  };
  if (mapping.backing) {
    // A loader's data segment is about to be relocated.
    if (IsPrivateWritable(mapping) && (flags & MAP_FIXED) != 0 && (flags & MAP_DENYWRITE) != 0) {
      (void)pager_->Fill(mapping, first(kProgramDataAhead), Access::kWrite, Use::kLikely);
    }
    (void)pager_->Fill(mapping, first(kFileAhead), Access::kRead, Use::kMaybe);
  } else if (IsPrivateWritable(mapping) && mapping.size() <= kFileAhead) {
    const bool whole = mapping.size() <= std::clamp(machine_.frames().resident_free_bytes(),
                                                    2 * kAnonymousAhead, kRecycledAhead);
    Pager::Range range = first(whole ? mapping.size() : kAnonymousAhead);
    if ((flags & (MAP_STACK | MAP_GROWSDOWN)) != 0)
      range = {mapping.end - range.size(), mapping.end};
    (void)pager_->Fill(mapping, range, Access::kRead, Use::kMaybe);
  }
}

bool AddressSpace::IsVacant(GuestAddr start, GuestAddr end) const {
  const Mapping* next = map_.Next(start);
  while (next != nullptr && next->hidden) next = map_.Next(next->end);
  return next == nullptr || next->start >= end;
}

std::vector<Mapping> AddressSpace::Remove(GuestAddr start, GuestAddr end) {
  call_sites_.Evict(start, end, map_, *pager_);
  std::vector<Mapping> removed = map_.Remove(start, end);
  if (!removed.empty()) pager_->Release({start, end});
  return removed;
}

Result<GuestAddr> AddressSpace::Map(MapRequest request) {
  request.size = PageCeil(request.size);
  if (request.size == 0 || request.size > kUserTop) return Errno{ENOMEM};
  Mapping mapping = TRY(Describe(request));
  std::vector<Mapping> replaced;
  absl::MutexLock lock(&mutex_);
  mapping.start = TRY(Place(PageFloor(request.address), request.size, request.flags));
  mapping.end = mapping.start + request.size;
  mapping.is_stack = (request.flags & MAP_STACK) != 0;
  const Mapping* old = map_.Find(mapping.start);
  // A loader maps a whole library, and then each segment again with its own protection.
  if (mapping.backing && old != nullptr && old->backing == mapping.backing && !old->revoked &&
      old->shared == mapping.shared && old->end >= mapping.end &&
      old->OffsetOf(mapping.start) == mapping.offset) {
    call_sites_.Evict(mapping.start, mapping.end, map_, *pager_);
    replaced = map_.Remove(mapping.start, mapping.end);
    pager_->Release({mapping.start, mapping.end}, /*keep_file_pages=*/true);
    pager_->Protect(mapping);
  } else {
    replaced = Remove(mapping.start, mapping.end);
    if (mapping.backing && !mapping.shared && mapping.protection == PROT_READ &&
        (request.flags & MAP_DENYWRITE) != 0) {
      InheritLeaves(mapping);
    }
  }
  map_.Insert(mapping);
  FillAhead(mapping, request.flags);
  return mapping.start;
}

Result<> AddressSpace::Unmap(GuestAddr start, uint64_t size) {
  std::vector<Mapping> removed;
  absl::MutexLock lock(&mutex_);
  const GuestAddr end = std::min(start + PageCeil(size), kUserTop);
  const Mapping* around = map_.Find(start);
  if (map_.full() && around != nullptr && around->start < start && around->end > end) {
    return Errno{ENOMEM};
  }
  removed = Remove(start, end);
  pager_->DropEmptyTables();
  return {};
}

void AddressSpace::Update(const Mapping& mapping) {
  (void)map_.Remove(mapping.start, mapping.end);
  map_.Insert(mapping);
}

Result<> AddressSpace::ForEachPart(GuestRange range, absl::FunctionRef<Result<>(Mapping&)> visit) {
  const GuestAddr end = range.address + range.size;
  call_sites_.Evict(range.address, end, map_, *pager_);
  for (Mapping& part : map_.Slice(range.address, end)) {
    const Mapping before = part;
    TRY(visit(part));
    if (part == before) continue;
    if (map_.full() && map_.Find(part.start)->size() != part.size()) return Errno{ENOMEM};
    Update(part);
    if (part.protection == before.protection) continue;
    pager_->Protect(part);
    if (before.protection == PROT_NONE) FillAhead(part, part.is_stack ? MAP_STACK : 0);
  }
  if (map_.MappedUpTo(range.address, end) != end) return Errno{ENOMEM};
  return {};
}

Result<> AddressSpace::Change(GuestRange range, absl::FunctionRef<Result<>(Mapping&)> change) {
  absl::MutexLock lock(&mutex_);
  return ForEachPart(range, change);
}

Result<> AddressSpace::Protect(GuestAddr start, uint64_t size, int protection) {
  absl::MutexLock lock(&mutex_);
  const GuestAddr end = start + size;
  call_sites_.Evict(start, end, map_, *pager_);
  if ((protection & PROT_GROWSDOWN) != 0) {
    const Mapping* stack = map_.Next(start);
    if (stack == nullptr || stack->start >= end) return Errno{ENOMEM};
    if (!stack->grows_down) return Errno{EINVAL};
    start = stack->start;
  }
  const GuestAddr mapped_end = map_.MappedUpTo(start, end);
  TRY(ForEachPart({start, mapped_end - start}, [&](Mapping& part) -> Result<> {
    if ((protection & kAllRights & ~part.max_protection) != 0) return Errno{EACCES};
    part.protection = protection & kAllRights;
    return {};
  }));
  if (mapped_end != end) return Errno{ENOMEM};
  return {};
}

Result<> AddressSpace::Discard(GuestRange range, bool even_if_locked) {
  absl::MutexLock lock(&mutex_);
  return ForEachPart(range, [&](Mapping& part) -> Result<> {
    if (part.locked && !even_if_locked) return Errno{EINVAL};
    if (!part.shared) pager_->Release({part.start, part.end});
    return {};
  });
}

Result<> AddressSpace::Populate(GuestRange range, std::optional<Access> access) {
  absl::MutexLock lock(&mutex_);
  return ForEachPart(range, [&](Mapping& part) -> Result<> {
    const int needed = access == Access::kWrite ? PROT_WRITE : kAllRights;
    if ((part.protection & needed) == 0) return access ? Errno{EINVAL} : Result<>();
    const Access how = access.value_or(IsPrivateWritable(part) ? Access::kWrite : Access::kRead);
    TRY(pager_->Fill(part, {part.start, part.end}, how,
                     how == Access::kWrite ? Use::kLikely : Use::kMaybe));
    if (access && pager_->Entry(part.end - kPageSize) == 0) return Errno{EFAULT};
    return {};
  });
}

Result<std::vector<uint8_t>> AddressSpace::Residency(GuestRange range) {
  absl::ReaderMutexLock lock(&mutex_);
  const GuestAddr end = range.address + range.size;
  if (map_.MappedUpTo(range.address, end) != end) return Errno{ENOMEM};
  std::vector<uint8_t> resident;
  for (GuestAddr address = range.address; address < end; address += kPageSize) {
    resident.push_back(pager_->Entry(address) != 0 ? 1 : 0);
  }
  return resident;
}

Result<GuestAddr> AddressSpace::Remap(GuestRange old, uint64_t new_size, int flags,
                                      GuestAddr target) {
  if (old.address >= kUserTop) return Errno{EFAULT};
  std::vector<Mapping> replaced, cut, vacated;
  absl::MutexLock lock(&mutex_);
  call_sites_.Evict(old.address, old.address + std::max(old.size, std::min(new_size, kUserTop)),
                    map_, *pager_);
  const Mapping* found = map_.Find(old.address);
  if (found == nullptr) return Errno{EFAULT};
  const bool must_move = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0;
  const uint64_t kept = std::min(old.size, new_size);
  if (!must_move && new_size <= old.size) {
    cut = Remove(old.address + new_size, std::min(old.address + old.size, kUserTop));
    return old.address;
  }
  if (old.size == 0 && !found->shared) return Errno{EINVAL};
  if (kept > found->end - old.address) return Errno{EFAULT};

  Mapping moved = Clip(*found, old.address, found->end);
  const GuestAddr old_end = old.address + old.size;
  if (!must_move && old_end == found->end && Fits(old.address, new_size) &&
      map_.IsFree(old_end, old.address + new_size)) {
    moved.end = old.address + new_size;
    map_.Insert(Clip(moved, old_end, moved.end));
    return old.address;
  }
  if ((flags & MREMAP_MAYMOVE) == 0) return Errno{ENOMEM};

  const bool fixed = (flags & MREMAP_FIXED) != 0;
  moved.start = TRY(Place(must_move ? target : 0, new_size, fixed ? MAP_FIXED : 0));
  moved.end = moved.start + new_size;
  replaced = Remove(moved.start, moved.end);
  TRY(pager_->Move({old.address, old.address + kept}, moved));
  if ((flags & MREMAP_DONTUNMAP) == 0) vacated = Remove(old.address, std::min(old_end, kUserTop));
  map_.Insert(moved);
  return moved.start;
}

Result<> AddressSpace::ChangeOffset(GuestRange range, uint64_t offset) {
  std::vector<Mapping> replaced;
  absl::MutexLock lock(&mutex_);
  const GuestAddr end = range.address + range.size;
  const std::vector<Mapping> parts = map_.Slice(range.address, end);
  if (map_.full() || map_.MappedUpTo(range.address, end) != end) return Errno{EINVAL};
  Mapping changed = parts.front();
  for (const Mapping& part : parts) {
    if (!part.shared || part.backing != changed.backing || part.protection != changed.protection) {
      return Errno{EINVAL};
    }
  }
  changed.end = end;
  changed.offset = offset;
  replaced = Remove(range.address, end);
  map_.Insert(std::move(changed));
  return {};
}

GuestAddr AddressSpace::SetHeapEnd(GuestAddr end) {
  std::vector<Mapping> removed;
  absl::MutexLock lock(&mutex_);
  if (end < layout_.heap_start || end >= kUserTop) return heap_end_;
  const GuestAddr old_top = PageCeil(heap_end_), new_top = PageCeil(end);
  if (new_top > old_top) {
    call_sites_.Evict(old_top, new_top + kPageSize, map_, *pager_);
    if (map_.full() || !map_.IsFree(old_top, new_top + kPageSize)) return heap_end_;
    Mapping added = Anonymous(old_top, new_top);
    added.label = kHeapLabel;
    added.locked = lock_future_mappings;
    map_.Insert(added);
    // Allocators ask for a little more than they need at once. A larger step is one large object.
    if (added.size() <= kBlockBytes / 4) {
      (void)pager_->Fill(added, {old_top, new_top}, Access::kRead,
                         old_top == layout_.heap_start ? Use::kMaybe : Use::kLikely);
    }
  } else {
    removed = Remove(new_top, old_top);
  }
  return heap_end_ = end;
}

void AddressSpace::Revoke(absl::FunctionRef<bool(const Mapping&)> forbidden) {
  absl::MutexLock lock(&mutex_);
  for (Mapping& mapping : map_.Slice(0, kUserTop)) {
    if (!mapping.backing || !forbidden(mapping)) continue;
    call_sites_.Evict(mapping.start, mapping.end, map_, *pager_);
    mapping.revoked = true;
    Update(mapping);
    pager_->Release({mapping.start, mapping.end});
  }
}

std::vector<Mapping> AddressSpace::Mappings(GuestAddr start, GuestAddr end) const {
  absl::ReaderMutexLock lock(&mutex_);
  std::vector<Mapping> mappings = map_.Slice(start, end);
  std::erase_if(mappings, [](const Mapping& mapping) { return mapping.hidden; });
  return mappings;
}

void AddressSpace::RewriteCall(GuestAddr site) {
  absl::MutexLock lock(&mutex_);
  if (may_rewrite_) call_sites_.Rewrite(site, map_, *pager_);
}

std::optional<GuestAddr> AddressSpace::SiteOfTrampoline(GuestAddr address) const {
  absl::ReaderMutexLock lock(&mutex_);
  return call_sites_.SiteOf(address, map_);
}

void AddressSpace::StopRewriting() {
  absl::MutexLock lock(&mutex_);
  may_rewrite_ = false;
  call_sites_.Evict(0, kUserTop, map_, *pager_);
}

MemoryUsage AddressSpace::Usage(GuestAddr start, GuestAddr end) const {
  absl::ReaderMutexLock lock(&mutex_);
  MemoryUsage usage;
  for (const Mapping& part : map_.Slice(start, end)) Count(part, part.size(), usage);
  pager_->CountResident({start, std::min(end, kUserTop)}, usage);
  return usage;
}

MemoryUsage AddressSpace::MappedUsage() const {
  absl::ReaderMutexLock lock(&mutex_);
  return map_.usage();
}

uint64_t AddressSpace::peak_resident_bytes() const { return pager_->peak_bytes(); }

void AddressSpace::SetLayout(ProgramLayout layout) {
  layout_ = std::move(layout);
  absl::MutexLock lock(&mutex_);
  heap_end_ = layout_.heap_start;
}

Result<vcpu::Placement> AddressSpace::AddThread() {
  absl::MutexLock lock(&mutex_);
  const uint32_t index = free_slots_.empty() ? slot_count_ : free_slots_.back();
  if (index == vcpu::kMaxSlots) return Errno{EAGAIN};
  const GuestAddr address = vcpu::SlotAddress(index);
  const Mapping page = Anonymous(address, address + kPageSize);
  TRY(pager_->Fill(page, {page.start, page.end}, Access::kRead, Use::kLikely));
  if (free_slots_.empty()) {
    ++slot_count_;
  } else {
    free_slots_.pop_back();
  }
  void* host = machine_.frames().memory().Host(page::FrameOf(pager_->Entry(address)));
  return vcpu::Placement{pager_->root(), index, new (host) vcpu::Slot()};
}

void AddressSpace::RemoveThread(const vcpu::Placement& placement) {
  absl::MutexLock lock(&mutex_);
  free_slots_.push_back(placement.slot_index);
}

}  // namespace kvmsbx
