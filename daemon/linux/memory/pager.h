// The pages behind one process's mappings. The AddressSpace that owns it serialises changes.
//
// A guest page fault costs as much as preparing dozens of pages, so each fault fills a window that
// grows with the evidence that the memory around it is used.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>

#include "daemon/linux/memory/frame_pool.h"
#include "daemon/linux/memory/guest_memory.h"
#include "daemon/linux/memory/leaf_cache.h"
#include "daemon/linux/memory/mapping.h"
#include "daemon/linux/memory/range_set.h"
#include "vcpu/page_tables.h"

namespace kvmsbx {

class Pager {
 public:
  using Range = RangeSet::Range;

  Pager(FramePool& pool, std::unique_ptr<vcpu::PageTables> tables)
      : pool_(pool), tables_(std::move(tables)) {}
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;
  ~Pager();

  PhysAddr root() const { return tables_->root(); }
  uint64_t Entry(GuestAddr address) const { return tables_->Get(address); }
  uint64_t anonymous_bytes() const { return anonymous_pages_ * kPageSize; }
  uint64_t peak_bytes() const { return peak_pages_ * kPageSize; }
  // Adds the resident sizes of the range.
  void CountResident(Range range, MemoryUsage& usage) const;

  // Within one page that has a frame.
  bool Peek(GuestAddr address, std::span<uint8_t> bytes) const;
  // Writes within one page of a private mapping, whatever its protection. Threads see the whole
  // change at once, in a new frame.
  Result<> Poke(const Mapping& mapping, GuestAddr address, std::span<const uint8_t> bytes);

  // The pages to fill when the guest faults at `address`.
  Range FaultWindow(const Mapping& mapping, GuestAddr address, Access access) const;
  // Makes `access` work in `range`, as far as the file goes. The mapping must allow it.
  Result<> Fill(const Mapping& mapping, Range range, Access access, FramePool::Use use);
  void Release(Range range, bool keep_file_pages = false);
  void DropEmptyTables() { tables_->DropEmptyTables(); }
  // Gives the pages the rights that `mapping` now has.
  void Protect(const Mapping& mapping);
  // Moves the pages of `from` to the same offsets in `to`, which has none.
  Result<> Move(Range from, const Mapping& to);
  // Gives `child` the pages of `mapping`: copies now, or shares them until one side writes.
  Result<> Fork(const Mapping& mapping, bool copy_now, Pager& child);

  std::vector<GuestAddr> LeafBases() const;
  // For a process that has ended: a leaf table, with only its file pages left in it.
  vcpu::LeafTable GiveUpLeaf(GuestAddr base);
  // If there is no table at `base` and the cache has one, links it in with the entries that `fit`.
  void AdoptLeaf(GuestAddr base, LeafCache& cache, const LeafCache::Key& key,
                 absl::FunctionRef<bool(GuestAddr, uint64_t)> fit);

 private:
  // Calls `visit(leaf, index, address, entry)` for each entry in the range that has a frame.
  template <typename Visitor>
  void ForEachPage(Range range, Visitor visit) const;
  // A range here lies within one leaf table.
  Result<> FillZeros(const Mapping& mapping, vcpu::LeafTable& leaf, Range range,
                     FramePool::Use use);
  Result<> FillFromFile(const Mapping& mapping, vcpu::LeafTable& leaf, Range range);
  Result<> MakeOwn(const Mapping& mapping, vcpu::LeafTable& leaf, Range range);
  // Replaces the frames of `entries` with copies, except for those that cannot be read.
  Result<> Copy(std::span<uint64_t> entries);
  void Added(uint64_t pages);

  FramePool& pool_;
  const std::unique_ptr<vcpu::PageTables> tables_;
  uint64_t anonymous_pages_ = 0;
  std::atomic<uint64_t> peak_pages_ = 0;
};

// Where the pages that a file has now end in `mapping`.
GuestAddr EndOfFile(const Mapping& mapping);

}  // namespace kvmsbx
