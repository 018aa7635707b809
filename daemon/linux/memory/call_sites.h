// Turns hot `syscall` instructions into jumps to the stub, on hosts where the instruction is slow.
//
// Only its own two bytes change: they become the start of a five-byte `jmp` whose last three bytes
// are whatever follows. So no other instruction is disturbed, and the jump can land only in one
// 256-byte window, where a trampoline goes on a hidden page if that address is free. Any change to
// the mappings of a site or its trampoline first puts the instruction back.
#pragma once

#include <map>
#include <optional>

#include "daemon/linux/memory/memory_map.h"

namespace kvmsbx {

class Pager;

class CallSites {
 public:
  // Does nothing unless there is a `syscall` at `site`, in the unwritable code of a file.
  void Rewrite(GuestAddr site, MemoryMap& map, Pager& pager);
  // Restores the sites that depend on anything in the range, and frees its hidden pages.
  void Evict(GuestAddr start, GuestAddr end, MemoryMap& map, Pager& pager);
  // The site whose trampoline holds `address`.
  std::optional<GuestAddr> SiteOf(GuestAddr address, const MemoryMap& map) const;

 private:
  static constexpr uint64_t kTrampolineSize = 32;
  static constexpr size_t kMaxSites = 256;

  std::map<GuestAddr, GuestAddr> trampolines_;  // By site.
  std::map<GuestAddr, GuestAddr> sites_;        // By trampoline.
  // Trampolines that are gone, though a thread may have been on its way through one.
  std::map<GuestAddr, GuestAddr> retired_;
};

}  // namespace kvmsbx
