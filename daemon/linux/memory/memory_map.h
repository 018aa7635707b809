// A process's mappings in address order, and the gaps between them. It knows nothing of pages.
#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <optional>

#include "daemon/linux/memory/mapping.h"
#include "daemon/linux/memory/range_set.h"

namespace kvmsbx {

class MemoryMap {
 public:
  static constexpr GuestAddr kLowest = 0x10000;
  static constexpr size_t kMaxMappings = 65530;

  // Mappings with no address of their own go in `zone` while it has room.
  explicit MemoryMap(RangeSet::Range zone) : zone_(zone) { gaps_.Add(zone); }

  const std::map<GuestAddr, Mapping>& by_end() const { return mappings_; }
  bool full() const { return mappings_.size() >= kMaxMappings; }
  // Without the resident sizes.
  const MemoryUsage& usage() const { return usage_; }

  // The first mapping that ends above `address`, or null.
  const Mapping* Next(GuestAddr address) const;
  const Mapping* Find(GuestAddr address) const;
  bool IsFree(GuestAddr start, GuestAddr end) const;
  // How far from `start` towards `end` there is no hole.
  GuestAddr MappedUpTo(GuestAddr start, GuestAddr end) const;
  // The parts of mappings that lie in the range.
  std::vector<Mapping> Slice(GuestAddr start, GuestAddr end) const;

  GuestAddr zone_end() const { return zone_.end; }
  std::optional<GuestAddr> FindGap(uint64_t size) const;
  // The highest gap within `bounds`, by a linear search.
  std::optional<GuestAddr> FindGapIn(RangeSet::Range bounds, uint64_t size) const;

  // Into a free range. It joins neighbours that are alike.
  void Insert(Mapping mapping);
  // Returns the parts that were there.
  std::vector<Mapping> Remove(GuestAddr start, GuestAddr end);

 private:
  RangeSet::Range InZone(const Mapping& mapping) const;
  void Add(Mapping mapping);
  Mapping Take(GuestAddr end);

  RangeSet::Range zone_;
  std::map<GuestAddr, Mapping> mappings_;
  RangeSet gaps_;
  MemoryUsage usage_;
};

// The part of `mapping` in the range.
Mapping Clip(Mapping mapping, GuestAddr start, GuestAddr end);
// Adds `size` bytes of such a mapping to the totals. The arithmetic wraps, so it also subtracts.
void Count(const Mapping& mapping, uint64_t size, MemoryUsage& usage);

}  // namespace kvmsbx
