// What the memory manager keeps in a page table entry.
#pragma once

#include <sys/mman.h>

#include "daemon/linux/memory/guest_memory.h"
#include "daemon/linux/memory/mapped_file.h"
#include "daemon/linux/memory/mapping.h"
#include "vcpu/physical_memory.h"

namespace kvmsbx::page {

namespace pte = vcpu::pte;

// The frame is the FramePool's. Any other is in a window onto a file.
inline constexpr uint64_t kAnonymous = 1 << 9;
// Other processes may own the frame too, so it is copied before a write.
inline constexpr uint64_t kShared = 1 << 10;

inline vcpu::PhysAddr FrameOf(uint64_t entry) { return entry & pte::kAddress; }
inline bool IsOwn(uint64_t entry) { return (entry & (kAnonymous | kShared)) == kAnonymous; }

inline bool IsPrivateWritable(const Mapping& mapping) {
  return !mapping.shared && (mapping.protection & PROT_WRITE) != 0;
}

inline bool Allows(uint64_t entry, Access access) {
  if ((entry & pte::kPresent) == 0) return false;
  if (access == Access::kWrite) return (entry & pte::kWritable) != 0;
  return access == Access::kRead || (entry & pte::kNoExecute) == 0;
}

// The frame and software bits of `entry`, with the rights that it has in `mapping`.
inline uint64_t WithRights(uint64_t entry, const Mapping& mapping) {
  entry &= pte::kAddress | pte::kSoftware;
  if (mapping.protection == PROT_NONE) return entry;
  entry |= pte::kPresent | pte::kUser;
  if ((mapping.protection & PROT_EXEC) == 0) entry |= pte::kNoExecute;
  if ((mapping.protection & PROT_WRITE) != 0 && (mapping.shared || IsOwn(entry))) {
    entry |= pte::kWritable;
  }
  // Shadow paging maps a page's neighbours along with it if they are marked as used and the host
  // can write them. Other pages start unused, so that one never touched needs no invalidation.
  if ((entry & kAnonymous) != 0 || mapping.backing->writable()) {
    entry |= pte::kAccessed | pte::kDirty;
  }
  return entry;
}

}  // namespace kvmsbx::page
