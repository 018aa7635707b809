#include "daemon/linux/memory/range_set.h"

namespace kvmsbx {

void RangeSet::Insert(Range range) {
  ends_.emplace(range.start, range.end);
  by_size_.emplace(range.size(), range.start);
  total_ += range.size();
}

RangeSet::Iterator RangeSet::Erase(Iterator entry) {
  const uint64_t size = entry->second - entry->first;
  by_size_.erase({size, entry->first});
  total_ -= size;
  return ends_.erase(entry);
}

RangeSet::Range RangeSet::Add(Range range) {
  if (range.start >= range.end) return {};
  auto next = ends_.lower_bound(range.start);
  if (next != ends_.end() && next->first == range.end) {
    range.end = next->second;
    next = Erase(next);
  }
  if (next != ends_.begin() && std::prev(next)->second == range.start) {
    range.start = std::prev(next)->first;
    Erase(std::prev(next));
  }
  Insert(range);
  return range;
}

void RangeSet::Remove(Range range) {
  if (range.start >= range.end) return;
  auto entry = ends_.upper_bound(range.start);
  if (entry != ends_.begin() && std::prev(entry)->second > range.start) --entry;
  while (entry != ends_.end() && entry->first < range.end) {
    const Range old = {entry->first, entry->second};
    entry = Erase(entry);
    if (old.start < range.start) Insert({old.start, range.start});
    if (old.end > range.end) Insert({range.end, old.end});
  }
}

RangeSet::Range RangeSet::BestFit(uint64_t size) const {
  if (by_size_.empty()) return {};
  auto found = by_size_.lower_bound({size, 0});
  if (found == by_size_.end()) --found;
  return {found->second, found->second + found->first};
}

}  // namespace kvmsbx
