#include "daemon/linux/memory/frame_pool.h"

#include <cstring>

namespace kvmsbx {
namespace {

using vcpu::kBlockBytes;

constexpr uint64_t kMaxResidentFreeBytes = uint64_t{16} << 20;
constexpr uint64_t kMaxPreparedBytes = uint64_t{1} << 20;
constexpr uint64_t kPreparationStep = 8 * vcpu::kPageBytes;

PhysRange Take(RangeSet& from, uint64_t size) {
  const RangeSet::Range found = from.BestFit(size);
  const PhysRange taken = {found.start, std::min(size, found.size())};
  from.Remove({taken.start, taken.end()});
  return taken;
}

}  // namespace

Result<PhysRange> FramePool::TakeClean(uint64_t size) {
  if (clean_.total() == 0) {
    const PhysAddr block = TRY(memory_.AllocateBlock());
    clean_.Add({block, block + kBlockBytes});
  }
  return Take(clean_, size);
}

Result<PhysRange> FramePool::Allocate(uint64_t size, Use use) {
  PhysRange frames;
  bool resident = false;
  {
    absl::MutexLock lock(&mutex_);
    resident = resident_.total() > 0;
    frames = resident ? Take(resident_, size) : TRY(TakeClean(size));
    const uint64_t reserve = std::min(kMaxPreparedBytes, (used_bytes_ += frames.size) / 2);
    wanted_bytes_ = reserve - std::min(reserve, resident_.total());
  }
  if (resident && use != Use::kOverwrite) std::memset(memory_.Host(frames.start), 0, frames.size);
  if (!resident && use != Use::kMaybe) memory_.Populate(frames);
  return frames;
}

void FramePool::Prepare() {
  if (wanted_bytes_ < kPreparationStep) return;
  absl::MutexLock lock(&mutex_);
  const PhysRange frames = TakeClean(kPreparationStep).value_or({});
  memory_.Populate(frames);
  resident_.Add({frames.start, frames.end()});
  wanted_bytes_ -= std::min<uint64_t>(wanted_bytes_, kPreparationStep);
}

uint64_t FramePool::resident_free_bytes() {
  absl::MutexLock lock(&mutex_);
  return resident_.total();
}

Result<PhysRange> FramePool::AllocateHuge() {
  const PhysAddr block = TRY(memory_.AllocateBlock());
  memory_.PopulateHuge(block);
  used_bytes_ += kBlockBytes;
  return PhysRange{block, kBlockBytes};
}

void FramePool::Free(PhysRange frames, bool reachable) {
  used_bytes_ -= frames.size;
  bool keep = false;
  {
    absl::MutexLock lock(&mutex_);
    keep = resident_.total() + frames.size <= kMaxResidentFreeBytes;
  }
  if (!keep) memory_.Discard(frames);
  if (keep && reachable) memory_.Invalidate(frames);

  absl::MutexLock lock(&mutex_);
  const RangeSet::Range run = (keep ? resident_ : clean_).Add({frames.start, frames.end()});
  if (keep) return;
  for (PhysAddr block = (run.start + kBlockBytes - 1) & -kBlockBytes;
       block + kBlockBytes <= run.end; block += kBlockBytes) {
    clean_.Remove({block, block + kBlockBytes});
    other_owners_.erase(block);
    memory_.FreeBlock(block);
  }
}

uint32_t& FramePool::OtherOwners(PhysAddr frame) {
  std::unique_ptr<Counts>& counts = other_owners_[frame & -kBlockBytes];
  if (!counts) counts = std::make_unique<Counts>();
  return (*counts)[frame % kBlockBytes / vcpu::kPageBytes];
}

void FramePool::Share(std::span<const PhysAddr> frames) {
  absl::MutexLock lock(&mutex_);
  for (const PhysAddr frame : frames) ++OtherOwners(frame);
}

bool FramePool::IsShared(PhysAddr frame) {
  absl::MutexLock lock(&mutex_);
  return OtherOwners(frame) > 0;
}

bool FramePool::Unshare(PhysAddr frame) {
  absl::MutexLock lock(&mutex_);
  uint32_t& others = OtherOwners(frame);
  if (others == 0) return false;
  --others;
  return true;
}

}  // namespace kvmsbx
