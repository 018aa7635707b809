#include "daemon/linux/memory/shootdown.h"

#include <algorithm>

#include "daemon/linux/memory/page_entry.h"

namespace kvmsbx {
namespace {

// Invalidating a few pages too many is cheaper than another host call.
constexpr uint64_t kSmallGap = 8 * kPageSize;

void Append(std::vector<PhysRange>& ranges, PhysAddr frame) {
  if (!ranges.empty() && ranges.back().end() == frame) {
    ranges.back().size += kPageSize;
  } else {
    ranges.push_back({frame, kPageSize});
  }
}

// A `gap` is less than a block, so what it bridges is the same kind of memory as its neighbours.
std::vector<PhysRange> Joined(std::vector<PhysRange> ranges, uint64_t gap) {
  std::sort(ranges.begin(), ranges.end(),
            [](const PhysRange& a, const PhysRange& b) { return a.start < b.start; });
  std::vector<PhysRange> joined;
  for (const PhysRange& range : ranges) {
    if (!joined.empty() && range.start <= joined.back().end() + gap) {
      joined.back().size = std::max(joined.back().size, range.end() - joined.back().start);
    } else {
      joined.push_back(range);
    }
  }
  return joined;
}

}  // namespace

void Shootdown::Forget(uint64_t entry, uint64_t use_bits) {
  if (!reachable_ || (use_bits & vcpu::pte::kAccessed) == 0) return;
  Append((entry & page::kAnonymous) != 0 ? anonymous_ : files_, page::FrameOf(entry));
}

void Shootdown::Release(uint64_t entry, uint64_t use_bits) {
  if (page::IsOwn(entry)) return Append(freed_, page::FrameOf(entry));
  Forget(entry, use_bits);
  if ((entry & page::kShared) != 0) shares_.push_back(page::FrameOf(entry));
}

Shootdown::~Shootdown() {
  for (const PhysRange& range : Joined(std::move(anonymous_), kSmallGap)) {
    pool_.memory().Invalidate(range);
  }
  for (const PhysRange& range : Joined(std::move(files_), kSmallGap)) pool_.memory().Discard(range);
  // The last owner of a shared frame may write to it, so a share outlives its translations.
  for (const PhysAddr frame : shares_) {
    if (!pool_.Unshare(frame)) Append(freed_, frame);
  }
  for (const PhysRange& range : Joined(std::move(freed_), 0)) pool_.Free(range, reachable_);
}

}  // namespace kvmsbx
