#include "daemon/linux/memory/memory_map.h"

#include <gtest/gtest.h>

#include <random>

namespace kvmsbx {
namespace {

constexpr GuestAddr kBase = 1 << 20;
constexpr size_t kPages = 96;
constexpr int kUnmapped = -1;

GuestAddr AddressOf(size_t page) { return kBase + page * kPageSize; }

// The protection of each page is the plain reference.
void ExpectSame(const MemoryMap& map, const std::vector<int>& pages) {
  size_t runs = 0, mapped = 0, gap = 0, largest_gap = 0;
  for (size_t page = 0; page < kPages; ++page) {
    const Mapping* found = map.Find(AddressOf(page));
    ASSERT_EQ(found == nullptr ? kUnmapped : found->protection, pages[page]);
    gap = found == nullptr ? gap + 1 : 0;
    largest_gap = std::max(largest_gap, gap);
    mapped += found == nullptr ? 0 : 1;
    runs += found != nullptr && (page == 0 || pages[page - 1] != pages[page]) ? 1 : 0;
  }
  EXPECT_EQ(map.by_end().size(), runs) << "neighbours that are alike are joined";
  EXPECT_EQ(map.usage().mapped_bytes, mapped * kPageSize);
  if (largest_gap == 0) return;
  const GuestAddr start = map.FindGap(largest_gap * kPageSize).value_or(0);
  EXPECT_GE(start, kBase);
  EXPECT_TRUE(map.IsFree(start, start + largest_gap * kPageSize));
}

TEST(MemoryMap, AgreesWithAPageByPageReference) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    MemoryMap map({kBase, AddressOf(kPages)});
    std::vector<int> pages(kPages, kUnmapped);
    for (int step = 0; step < 300 && !HasFailure(); ++step) {
      const size_t first = random() % kPages, end = std::min(kPages, first + 1 + random() % 12);
      const int protection = static_cast<int>(random() % 3) - 1;
      map.Remove(AddressOf(first), AddressOf(end));
      if (protection != kUnmapped) {
        map.Insert({.start = AddressOf(first), .end = AddressOf(end), .protection = protection});
      }
      for (size_t page = first; page < end; ++page) pages[page] = protection;
      ExpectSame(map, pages);
    }
  }
}

TEST(MemoryMap, LooksBelowItsZoneWhenThatIsFull) {
  MemoryMap map({kBase, AddressOf(2)});
  map.Insert({.start = kBase, .end = AddressOf(2)});
  EXPECT_EQ(map.FindGap(kPageSize), kBase - kPageSize);
  EXPECT_EQ(map.FindGap(kBase), std::nullopt);
}

TEST(RangeSet, JoinsSplitsAndFindsTheTightestFit) {
  RangeSet set;
  set.Add({0, 10});
  set.Add({20, 30});
  EXPECT_EQ(set.Add({10, 20}).size(), 30U);
  set.Remove({5, 12});
  EXPECT_EQ(set.total(), 23U);
  EXPECT_EQ(set.BestFit(4).start, 0U);
  EXPECT_EQ(set.BestFit(6).start, 12U);
  EXPECT_EQ(set.BestFit(100).size(), 18U);
}

}  // namespace
}  // namespace kvmsbx
