#include "daemon/linux/memory/pager.h"

#include <sys/stat.h>

#include <algorithm>

#include "daemon/linux/memory/guarded_access.h"
#include "daemon/linux/memory/page_entry.h"
#include "daemon/linux/memory/shootdown.h"

namespace kvmsbx {
namespace {

using vcpu::kBlockBytes;
using vcpu::kPagesPerTable;
using vcpu::LeafTable;
namespace pte = vcpu::pte;

// The group of pages that shadow paging maps on one fault.
constexpr uint64_t kSmallestWindow = 8 * kPageSize;
// With this many of a table's pages in use, the next fault fills it.
constexpr size_t kDensePages = kPagesPerTable / 4;
constexpr uint64_t kRunGrowth = 7;

Pager::Range TableAround(GuestAddr address) {
  return {address & -kBlockBytes, (address & -kBlockBytes) + kBlockBytes};
}

Pager::Range Overlap(Pager::Range a, Pager::Range b) {
  return {std::max(a.start, b.start), std::min(a.end, b.end)};
}

}  // namespace

GuestAddr EndOfFile(const Mapping& mapping) {
  struct stat status;
  if (mapping.revoked || fstat(mapping.host_fd, &status) != 0) return mapping.start;
  const uint64_t size = PageCeil(static_cast<uint64_t>(status.st_size));
  return mapping.start + std::min(mapping.size(), size - std::min(size, mapping.offset));
}

template <typename Visitor>
void Pager::ForEachPage(Range range, Visitor visit) const {
  vcpu::PageTables::Leaves& leaves = tables_->leaves();
  for (auto next = leaves.lower_bound(range.start & -kBlockBytes);
       next != leaves.end() && next->first < range.end; ++next) {
    const Range part = Overlap(range, TableAround(next->first));
    for (GuestAddr address = part.start; address < part.end; address += kPageSize) {
      const size_t index = LeafTable::IndexOf(address);
      const uint64_t entry = next->second.Get(index);
      if (entry != 0) visit(next->second, index, address, entry);
    }
  }
}

Pager::~Pager() {
  Shootdown shootdown(pool_, /*reachable=*/false);
  ForEachPage({0, vcpu::kCanonicalTop}, [&](LeafTable&, size_t, GuestAddr, uint64_t entry) {
    if ((entry & page::kAnonymous) != 0) shootdown.Release(entry, 0);
  });
}

void Pager::Added(uint64_t pages) {
  anonymous_pages_ += pages;
  if (anonymous_pages_ > peak_pages_) peak_pages_ = anonymous_pages_;
}

void Pager::CountResident(Range range, MemoryUsage& usage) const {
  ForEachPage(range, [&](LeafTable& leaf, size_t index, GuestAddr, uint64_t entry) {
    if ((entry & page::kAnonymous) != 0) {
      usage.anonymous_bytes += kPageSize;
    } else if (leaf.UseBits(index) != 0) {
      usage.file_bytes += kPageSize;
    }
  });
}

Pager::Range Pager::FaultWindow(const Mapping& mapping, GuestAddr address, Access access) const {
  const Range whole = Overlap(TableAround(address), {mapping.start, mapping.end});
  if (mapping.backing && (mapping.shared || access != Access::kWrite)) return whole;

  const GuestAddr page = PageFloor(address);
  const auto used = [&](GuestAddr at) { return page::IsOwn(Entry(at)); };
  // A private page of a file shows later changes to the file until it is written.
  const uint64_t smallest = mapping.backing ? kPageSize : kSmallestWindow;
  Range window = {page & -smallest, (page & -smallest) + smallest};

  size_t used_in_table = 0;
  bool sole_owner =
      (Entry(page) & page::kShared) != 0 && !pool_.IsShared(page::FrameOf(Entry(page)));
  ForEachPage(whole, [&](LeafTable&, size_t, GuestAddr, uint64_t entry) {
    used_in_table += page::IsOwn(entry) ? 1 : 0;
    if (sole_owner && !page::IsOwn(entry)) {
      sole_owner = (entry & page::kShared) != 0 && !pool_.IsShared(page::FrameOf(entry));
    }
  });
  if (used_in_table >= kDensePages) return whole;
  if (sole_owner) {
    // The other side of a fork has gone: take back the whole run, which costs no copy.
    window = {page, page + kPageSize};
    while (window.start > whole.start && Entry(window.start - kPageSize) != 0) {
      window.start -= kPageSize;
    }
    while (window.end < whole.end && Entry(window.end) != 0) window.end += kPageSize;
    return window;
  }

  // A fault at the end of a run of used pages is likely to extend it.
  const uint64_t longest = kBlockBytes / kRunGrowth + kPageSize;
  uint64_t below = 0, above = 0;
  while (below < longest && window.start - below > mapping.start &&
         used(window.start - below - kPageSize)) {
    below += kPageSize;
  }
  while (above < longest && window.end + above < mapping.end && used(window.end + above)) {
    above += kPageSize;
  }
  return Overlap(whole, {window.start - std::min(window.start, above * kRunGrowth),
                         window.end + below * kRunGrowth});
}

Result<> Pager::Fill(const Mapping& mapping, Range range, Access access, FramePool::Use use) {
  if (mapping.backing) range.end = std::min(range.end, EndOfFile(mapping));
  for (GuestAddr next = range.start; next < range.end; next = TableAround(next).end) {
    const Range part = Overlap(range, TableAround(next));
    LeafTable& leaf = *TRY(tables_->FindOrAdd(next));
    TRY(mapping.backing ? FillFromFile(mapping, leaf, part) : FillZeros(mapping, leaf, part, use));
    if (access == Access::kWrite && !mapping.shared) TRY(MakeOwn(mapping, leaf, part));
  }
  return {};
}

Result<> Pager::FillZeros(const Mapping& mapping, LeafTable& leaf, Range range,
                          FramePool::Use use) {
  size_t index = LeafTable::IndexOf(range.start);
  const size_t end = index + range.size() / kPageSize;
  while (index < end) {
    size_t missing = 0;
    while (index + missing < end && leaf.Get(index + missing) == 0) ++missing;
    if (missing == 0) {
      ++index;
      continue;
    }
    const bool huge =
        missing == kPagesPerTable && use == FramePool::Use::kLikely && !mapping.no_huge_pages;
    const PhysRange frames =
        TRY(huge ? pool_.AllocateHuge() : pool_.Allocate(missing * kPageSize, use));
    for (PhysAddr frame = frames.start; frame < frames.end(); frame += kPageSize) {
      leaf.Set(index++, page::WithRights(frame | page::kAnonymous, mapping));
    }
    Added(frames.size / kPageSize);
  }
  return {};
}

Result<> Pager::FillFromFile(const Mapping& mapping, LeafTable& leaf, Range range) {
  const uint64_t rights = page::WithRights(0, mapping);
  PhysAddr frame = 0;
  for (GuestAddr address = range.start; address < range.end; address += kPageSize) {
    if (frame % kBlockBytes == 0) {
      frame = TRY(mapping.backing->Frame(mapping.host_fd, mapping.OffsetOf(address)));
    }
    const size_t index = LeafTable::IndexOf(address);
    if (leaf.Get(index) == 0) leaf.Set(index, frame | rights);
    frame += kPageSize;
  }
  return {};
}

Result<> Pager::Copy(std::span<uint64_t> entries) {
  vcpu::PhysicalMemory& memory = pool_.memory();
  for (size_t done = 0; done < entries.size();) {
    const PhysRange frames =
        TRY(pool_.Allocate((entries.size() - done) * kPageSize, FramePool::Use::kOverwrite));
    for (PhysAddr frame = frames.start; frame < frames.end(); frame += kPageSize) {
      uint64_t& entry = entries[done++];
      if (GuardedCopy(memory.Host(frame), memory.Host(page::FrameOf(entry)), kPageSize)) {
        entry = frame | page::kAnonymous;
      } else {
        pool_.Free({frame, kPageSize}, /*reachable=*/false);
      }
    }
  }
  return {};
}

Result<> Pager::MakeOwn(const Mapping& mapping, LeafTable& leaf, Range range) {
  std::vector<size_t> indices;
  std::vector<uint64_t> copies;
  ForEachPage(range, [&](LeafTable&, size_t index, GuestAddr, uint64_t entry) {
    if (page::IsOwn(entry)) return;
    if ((entry & page::kShared) != 0 && !pool_.IsShared(page::FrameOf(entry))) {
      leaf.Replace(index, page::WithRights(entry & ~page::kShared, mapping));
    } else {
      indices.push_back(index);
      copies.push_back(entry);
    }
  });
  const Result<> copied = Copy(copies);
  {
    // No thread may write to a copy while another can still read the original.
    Shootdown shootdown(pool_);
    for (size_t i = 0; i < indices.size(); ++i) {
      if (!page::IsOwn(copies[i])) continue;
      const uint64_t old = leaf.Get(indices[i]);
      shootdown.Release(old, leaf.Replace(indices[i], 0));
      if ((old & page::kAnonymous) == 0) Added(1);
    }
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    if (page::IsOwn(copies[i])) leaf.Set(indices[i], page::WithRights(copies[i], mapping));
  }
  return copied;
}

bool Pager::Peek(GuestAddr address, std::span<uint8_t> bytes) const {
  const PhysAddr frame = page::FrameOf(Entry(address));
  return frame != 0 &&
         GuardedCopy(bytes.data(), pool_.memory().Host(frame + address % kPageSize), bytes.size());
}

Result<> Pager::Poke(const Mapping& mapping, GuestAddr address, std::span<const uint8_t> bytes) {
  const Range page = {PageFloor(address), PageFloor(address) + kPageSize};
  TRY(Fill(mapping, page, Access::kRead, FramePool::Use::kMaybe));
  uint64_t copy = page::FrameOf(Entry(address));
  if (copy != 0) TRY(Copy({&copy, 1}));
  if (!page::IsOwn(copy)) return Errno{EFAULT};
  std::copy(bytes.begin(), bytes.end(),
            pool_.memory().Host(page::FrameOf(copy) + address % kPageSize));
  Release(page);
  tables_->Find(address)->Set(LeafTable::IndexOf(address), page::WithRights(copy, mapping));
  Added(1);
  return {};
}

std::vector<GuestAddr> Pager::LeafBases() const {
  std::vector<GuestAddr> bases;
  for (const auto& [base, leaf] : tables_->leaves()) bases.push_back(base);
  return bases;
}

LeafTable Pager::GiveUpLeaf(GuestAddr base) {
  Release(TableAround(base), /*keep_file_pages=*/true);
  return tables_->Detach(base);
}

void Pager::AdoptLeaf(GuestAddr base, LeafCache& cache, const LeafCache::Key& key,
                      absl::FunctionRef<bool(GuestAddr, uint64_t)> fit) {
  std::optional<LeafTable> leaf = tables_->Find(base) == nullptr ? cache.Take(key) : std::nullopt;
  if (!leaf) return;
  {
    Shootdown shootdown(pool_);
    for (size_t index = 0; index < kPagesPerTable; ++index) {
      const uint64_t entry = leaf->Get(index);
      if (entry != 0 && !fit(base + index * kPageSize, entry)) {
        shootdown.Forget(entry, leaf->Replace(index, 0));
      }
    }
  }
  (void)tables_->Attach(base, *leaf);
}

void Pager::Release(Range range, bool keep_file_pages) {
  Shootdown shootdown(pool_);
  ForEachPage(range, [&](LeafTable& leaf, size_t index, GuestAddr, uint64_t entry) {
    if (keep_file_pages && (entry & page::kAnonymous) == 0) return;
    shootdown.Release(entry, leaf.Replace(index, 0));
    if ((entry & page::kAnonymous) != 0) --anonymous_pages_;
  });
}

void Pager::Protect(const Mapping& mapping) {
  Shootdown shootdown(pool_);
  ForEachPage({mapping.start, mapping.end},
              [&](LeafTable& leaf, size_t index, GuestAddr, uint64_t entry) {
                const uint64_t changed = page::WithRights(entry, mapping);
                const auto rights = [](uint64_t of) {
                  const uint64_t all = pte::kPresent | pte::kWritable | pte::kNoExecute;
                  return (of & pte::kPresent) != 0 ? (of ^ pte::kNoExecute) & all : 0;
                };
                if ((rights(entry) & ~rights(changed)) != 0) {
                  shootdown.Forget(entry, leaf.Replace(index, changed));
                } else if (rights(entry) != rights(changed)) {
                  // A vCPU may keep the old translation, so the page counts as used.
                  leaf.Replace(index, changed | (rights(entry) != 0 ? pte::kAccessed : 0));
                }
              });
}

Result<> Pager::Move(Range from, const Mapping& to) {
  std::vector<std::pair<GuestAddr, uint64_t>> moved;
  ForEachPage(from, [&](LeafTable&, size_t, GuestAddr address, uint64_t entry) {
    moved.emplace_back(to.start + (address - from.start), entry);
  });
  for (const auto& [address, entry] : moved) TRY(tables_->FindOrAdd(address));
  {
    Shootdown shootdown(pool_);
    ForEachPage(from, [&](LeafTable& leaf, size_t index, GuestAddr, uint64_t entry) {
      shootdown.Forget(entry, leaf.Replace(index, 0));
    });
  }
  for (const auto& [address, entry] : moved) {
    tables_->Find(address)->Set(LeafTable::IndexOf(address), page::WithRights(entry, to));
  }
  return {};
}

Result<> Pager::Fork(const Mapping& mapping, bool copy_now, Pager& child) {
  Shootdown shootdown(pool_);
  vcpu::PageTables::Leaves& leaves = tables_->leaves();
  for (auto next = leaves.lower_bound(mapping.start & -kBlockBytes);
       next != leaves.end() && next->first < mapping.end; ++next) {
    LeafTable& childs = *TRY(child.tables_->FindOrAdd(next->first));
    std::vector<size_t> indices;
    std::vector<uint64_t> copies;
    std::vector<PhysAddr> shared;
    ForEachPage(Overlap({mapping.start, mapping.end}, TableAround(next->first)),
                [&](LeafTable& leaf, size_t index, GuestAddr, uint64_t entry) {
                  if ((entry & page::kAnonymous) == 0) {
                    if (childs.Get(index) == 0) childs.Set(index, entry);
                    return;
                  }
                  if (copy_now) {
                    indices.push_back(index);
                    copies.push_back(entry | page::kShared);
                    return;
                  }
                  const uint64_t frozen = (entry | page::kShared) & ~pte::kWritable;
                  const uint64_t use_bits = leaf.Replace(index, frozen);
                  if ((entry & pte::kWritable) != 0) shootdown.Forget(entry, use_bits);
                  shared.push_back(page::FrameOf(entry));
                  childs.Set(index, frozen);
                });
    pool_.Share(shared);
    child.Added(shared.size() + copies.size());
    const Result<> copied = Copy(copies);
    for (size_t i = 0; i < indices.size(); ++i) {
      if (page::IsOwn(copies[i])) childs.Set(indices[i], page::WithRights(copies[i], mapping));
    }
    TRY(copied);
  }
  return {};
}

}  // namespace kvmsbx
