#include <climits>
#include <cstring>

#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/memory/guarded_access.h"
#include "daemon/linux/memory/page_entry.h"
#include "daemon/linux/memory/pager.h"

namespace kvmsbx {
namespace {

// A stack stays this far from the mapping below it.
constexpr uint64_t kStackGap = 256 * kPageSize;
constexpr uint64_t kStackStep = 32 * kPageSize;

uint64_t LeftInPage(GuestAddr address) { return kPageSize - address % kPageSize; }

bool Permits(const Mapping& mapping, Access access) {
  if (access == Access::kRead) return mapping.protection != PROT_NONE;
  return (mapping.protection & (access == Access::kWrite ? PROT_WRITE : PROT_EXEC)) != 0;
}

}  // namespace

uint8_t* AddressSpace::Translate(GuestAddr address, Access access) const {
  const uint64_t entry = address < vcpu::kUserTop ? pager_->Entry(address) : 0;
  if (!page::Allows(entry, access)) return nullptr;
  return machine_.frames().memory().Host(page::FrameOf(entry) + address % kPageSize);
}

const Mapping* AddressSpace::GrowStack(GuestAddr address) {
  const Mapping* stack = map_.Next(address);
  if (stack == nullptr || !stack->grows_down) return nullptr;
  // In steps, so that one fault can fill several pages.
  for (const GuestAddr start : {address & -kStackStep, PageFloor(address)}) {
    if (start < MemoryMap::kLowest + kStackGap || stack->end - start > stack_limit) continue;
    const Mapping* below = map_.Next(start - kStackGap);
    if (below != stack && (below->protection != PROT_NONE || !map_.IsFree(start, stack->start))) {
      continue;
    }
    Mapping extension = *stack;
    extension.end = std::exchange(extension.start, start);
    map_.Insert(std::move(extension));
    return map_.Find(address);
  }
  return nullptr;
}

AddressSpace::Fault AddressSpace::Resolve(GuestAddr address, Access access, uint64_t wanted) {
  absl::MutexLock lock(&mutex_);
  const Mapping* mapping = map_.Find(address);
  if (mapping == nullptr) mapping = GrowStack(address);
  if (mapping == nullptr) return Fault::kUnmapped;
  if (!Permits(*mapping, access)) return Fault::kForbidden;
  if (Translate(address, access) != nullptr) return Fault::kResolved;

  Pager::Range window = pager_->FaultWindow(*mapping, address, access);
  // Reading zeros takes no memory on Linux, and a call's buffer is often far larger than its data.
  const bool likely = access == Access::kWrite && wanted < window.size();
  window.end = std::max(window.end, PageCeil(address + std::min(wanted, mapping->end - address)));
  const Result<> filled = pager_->Fill(*mapping, window, access,
                                       likely ? FramePool::Use::kLikely : FramePool::Use::kMaybe);
  if (Translate(address, access) != nullptr) return Fault::kResolved;
  return filled.Is(ENOMEM) ? Fault::kNoMemory : Fault::kNoPage;
}

AddressSpace::Fault AddressSpace::HandleFault(GuestAddr address, Access access) {
  return Resolve(address, access, 0);
}

template <typename Use>
Result<> AddressSpace::WithPage(GuestAddr address, Access access, Use use) {
  do {
    absl::ReaderMutexLock lock(&mutex_);
    if (uint8_t* host = Translate(address, access)) return use(host) ? Result<>() : Errno{EFAULT};
  } while (Resolve(address, access, 1) == Fault::kResolved);
  return Errno{EFAULT};
}

Result<> AddressSpace::ReadBytes(GuestAddr from, void* to, size_t size) {
  for (size_t done = 0; done < size;) {
    const size_t piece = std::min(size - done, LeftInPage(from + done));
    TRY(WithPage(from + done, Access::kRead, [&](const uint8_t* host) {
      return GuardedCopy(static_cast<uint8_t*>(to) + done, host, piece);
    }));
    done += piece;
  }
  return {};
}

Result<> AddressSpace::WriteBytes(GuestAddr to, const void* from, size_t size) {
  for (size_t done = 0; done < size;) {
    const size_t piece = std::min(size - done, LeftInPage(to + done));
    TRY(WithPage(to + done, Access::kWrite, [&](uint8_t* host) {
      return GuardedCopy(host, static_cast<const uint8_t*>(from) + done, piece);
    }));
    done += piece;
  }
  return {};
}

Result<uint32_t> AddressSpace::LoadWord(GuestPtr<uint32_t> word) {
  uint32_t value = 0;
  TRY(WithPage(word.address(), Access::kRead, [&](uint8_t* host) {
    return GuardedLoad(reinterpret_cast<uint32_t*>(host), &value);
  }));
  return value;
}

Result<uint32_t> AddressSpace::CompareExchange(GuestPtr<uint32_t> word, uint32_t expected,
                                               uint32_t desired) {
  TRY(WithPage(word.address(), Access::kWrite, [&](uint8_t* host) {
    return GuardedCompareExchange(reinterpret_cast<uint32_t*>(host), &expected, desired);
  }));
  return expected;
}

Result<FutexKey> AddressSpace::KeyOf(GuestPtr<uint32_t> word, bool process_private) {
  if (word.address() % sizeof(uint32_t) != 0) return Errno{EINVAL};
  if (word.address() >= vcpu::kCanonicalTop) return Errno{EFAULT};
  if (!process_private) {
    TRY(LoadWord(word));
    absl::ReaderMutexLock lock(&mutex_);
    const Mapping* mapping = map_.Find(word.address());
    if (mapping == nullptr || mapping->protection == PROT_NONE) return Errno{EFAULT};
    if (mapping->shared) {
      return FutexKey{mapping->backing->device(), mapping->backing->inode(),
                      mapping->OffsetOf(word.address())};
    }
  }
  return FutexKey{0, reinterpret_cast<uintptr_t>(this), word.address()};
}

Result<PinnedBytes> AddressSpace::Pin(std::span<const GuestRange> ranges, Access access,
                                      size_t skip) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // The first byte that could not be made usable; the pinned bytes stop there.
  std::optional<GuestAddr> bad;
  for (;;) {
    PinnedBytes pinned;
    mutex_.ReaderLock();
    pinned.owner_.reset(this);
    GuestRange missing;
    size_t to_skip = skip;
    for (GuestRange range : ranges) {
      const size_t skipped = std::min(to_skip, range.size);
      to_skip -= skipped;
      range = {range.address + skipped,
               std::min(range.size - skipped, kMaxPinnedBytes - pinned.size_)};
      while (range.size > 0) {
        uint8_t* host = Translate(range.address, access);
        if (host == nullptr) break;
        const size_t piece = std::min(range.size, LeftInPage(range.address));
        iovec* last = pinned.pieces_.empty() ? nullptr : &pinned.pieces_.back();
        if (last != nullptr && static_cast<uint8_t*>(last->iov_base) + last->iov_len == host) {
          last->iov_len += piece;
        } else if (pinned.count() == IOV_MAX) {
          return pinned;
        } else {
          pinned.pieces_.push_back({host, piece});
        }
        pinned.size_ += piece;
        range = {range.address + piece, range.size - piece};
      }
      missing = range;
      if (missing.size > 0) break;
    }
    if (missing.size == 0) return pinned;
    if (missing.address == bad)
      return pinned.size_ > 0 ? Result<PinnedBytes>(std::move(pinned)) : Errno{EFAULT};
    pinned.owner_.reset();
    if (Resolve(missing.address, access, missing.size) != Fault::kResolved) bad = missing.address;
  }
}

void AddressSpace::Unpin() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.ReaderUnlock(); }

bool AddressSpace::DropMissingPages() {
  absl::MutexLock lock(&mutex_);
  bool dropped = false;
  for (const auto& [end, mapping] : map_.by_end()) {
    if (!mapping.backing) continue;
    const Pager::Range missing = {EndOfFile(mapping), end};
    dropped |= missing.size() > 0 && pager_->Entry(missing.start) != 0;
    pager_->Release(missing);
  }
  return dropped;
}

}  // namespace kvmsbx
