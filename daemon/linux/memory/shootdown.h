// Gathers the page table entries that have been replaced, and makes every vCPU forget them in as
// few host calls as it can. Only then are frames that lost their last owner free for reuse.
#pragma once

#include <vector>

#include "daemon/linux/memory/frame_pool.h"

namespace kvmsbx {

class Shootdown {
 public:
  // `reachable` is false for tables that no vCPU will run on again.
  explicit Shootdown(FramePool& pool, bool reachable = true) : pool_(pool), reachable_(reachable) {}
  Shootdown(const Shootdown&) = delete;
  Shootdown& operator=(const Shootdown&) = delete;
  ~Shootdown();

  // `use_bits` are what LeafTable::Replace returned for `entry`.
  void Forget(uint64_t entry, uint64_t use_bits);
  // Also gives up the entry's frame.
  void Release(uint64_t entry, uint64_t use_bits);

 private:
  FramePool& pool_;
  const bool reachable_;
  std::vector<PhysRange> anonymous_, files_, freed_;
  std::vector<PhysAddr> shares_;
};

}  // namespace kvmsbx
