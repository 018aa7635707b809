// A set of addresses, kept as disjoint ranges that can be found by place or by size.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace kvmsbx {

class RangeSet {
 public:
  struct Range {
    uint64_t start = 0;
    uint64_t end = 0;

    uint64_t size() const { return end - start; }
  };

  uint64_t total() const { return total_; }

  // `range` must not overlap the set. Returns the range that it has become part of.
  Range Add(Range range);
  // Any part of `range` that is not in the set is ignored.
  void Remove(Range range);
  // The smallest range that holds `size`, or else the largest; empty if the set is.
  Range BestFit(uint64_t size) const;

 private:
  using Iterator = std::map<uint64_t, uint64_t>::iterator;
  void Insert(Range range);
  Iterator Erase(Iterator entry);

  std::map<uint64_t, uint64_t> ends_;                // By start.
  std::set<std::pair<uint64_t, uint64_t>> by_size_;  // Size and start.
  uint64_t total_ = 0;
};

}  // namespace kvmsbx
