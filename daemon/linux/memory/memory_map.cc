#include "daemon/linux/memory/memory_map.h"

#include <sys/mman.h>

#include <algorithm>

namespace kvmsbx {
namespace {

bool Continues(const Mapping& low, const Mapping& high) {
  if (low.end != high.start || low.protection != high.protection || low.file != high.file) {
    return false;
  }
  Mapping expected = low;
  expected.start = high.start;
  expected.end = high.end;
  if (low.backing) expected.offset = low.OffsetOf(high.start);
  return expected == high;
}

}  // namespace

Mapping Clip(Mapping mapping, GuestAddr start, GuestAddr end) {
  start = std::max(start, mapping.start);
  if (mapping.backing) mapping.offset = mapping.OffsetOf(start);
  mapping.start = start;
  mapping.end = std::min(end, mapping.end);
  return mapping;
}

void Count(const Mapping& mapping, uint64_t size, MemoryUsage& usage) {
  if (mapping.hidden) return;
  usage.mapped_bytes += size;
  if (mapping.locked) usage.locked_bytes += size;
  if ((mapping.protection & PROT_WRITE) != 0 && !mapping.shared && !mapping.grows_down) {
    usage.data_bytes += size;
  }
}

const Mapping* MemoryMap::Next(GuestAddr address) const {
  const auto found = mappings_.upper_bound(address);
  return found == mappings_.end() ? nullptr : &found->second;
}

const Mapping* MemoryMap::Find(GuestAddr address) const {
  const Mapping* next = Next(address);
  return next != nullptr && next->start <= address ? next : nullptr;
}

bool MemoryMap::IsFree(GuestAddr start, GuestAddr end) const {
  const Mapping* next = Next(start);
  return next == nullptr || next->start >= end;
}

GuestAddr MemoryMap::MappedUpTo(GuestAddr start, GuestAddr end) const {
  for (auto next = mappings_.upper_bound(start);
       start < end && next != mappings_.end() && next->second.start <= start; ++next) {
    start = next->first;
  }
  return std::min(start, end);
}

std::vector<Mapping> MemoryMap::Slice(GuestAddr start, GuestAddr end) const {
  std::vector<Mapping> parts;
  for (auto next = mappings_.upper_bound(start);
       start < end && next != mappings_.end() && next->second.start < end; ++next) {
    parts.push_back(Clip(next->second, start, end));
  }
  return parts;
}

std::optional<GuestAddr> MemoryMap::FindGap(uint64_t size) const {
  const RangeSet::Range gap = gaps_.BestFit(size);
  if (gap.size() >= size) return gap.end - size;
  return FindGapIn({kLowest, zone_.end}, size);
}

std::optional<GuestAddr> MemoryMap::FindGapIn(RangeSet::Range bounds, uint64_t size) const {
  GuestAddr top = bounds.end;
  for (auto below = mappings_.rbegin(); below != mappings_.rend(); ++below) {
    if (below->first <= top && top - below->first >= size) break;
    top = std::min(top, below->second.start);
  }
  if (top < bounds.start || top - bounds.start < size) return std::nullopt;
  return top - size;
}

RangeSet::Range MemoryMap::InZone(const Mapping& mapping) const {
  return {std::max(mapping.start, zone_.start), std::min(mapping.end, zone_.end)};
}

void MemoryMap::Add(Mapping mapping) {
  Count(mapping, mapping.size(), usage_);
  const GuestAddr end = mapping.end;
  mappings_.emplace(end, std::move(mapping));
}

Mapping MemoryMap::Take(GuestAddr end) {
  Mapping mapping = std::move(mappings_.extract(end).mapped());
  Count(mapping, -mapping.size(), usage_);
  return mapping;
}

void MemoryMap::Insert(Mapping mapping) {
  gaps_.Remove(InZone(mapping));
  if (const Mapping* high = Find(mapping.end); high != nullptr && Continues(mapping, *high)) {
    mapping.end = Take(high->end).end;
  }
  if (const Mapping* low = Find(mapping.start - 1); low != nullptr && Continues(*low, mapping)) {
    const GuestAddr end = mapping.end;
    mapping = Take(low->end);
    mapping.end = end;
  }
  Add(std::move(mapping));
}

std::vector<Mapping> MemoryMap::Remove(GuestAddr start, GuestAddr end) {
  std::vector<Mapping> parts = Slice(start, end);
  for (const Mapping& part : parts) {
    const Mapping whole = Take(Find(part.start)->end);
    if (whole.start < part.start) Add(Clip(whole, whole.start, part.start));
    if (whole.end > part.end) Add(Clip(whole, part.end, whole.end));
    gaps_.Add(InZone(part));
  }
  return parts;
}

}  // namespace kvmsbx
