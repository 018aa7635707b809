// The memory of one guest process: its mappings, and the pages that back them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>

#include <map>

#include "daemon/linux/memory/guest_memory.h"
#include "daemon/linux/memory/mapping.h"

namespace kvmsbx {

class AddressSpace final : public GuestMemory {
 public:
  Result<> ReadBytes(GuestAddr from, void* to, size_t size) override;
  Result<> WriteBytes(GuestAddr to, const void* from, size_t size) override;
  Result<PinnedBytes> Pin(std::span<const GuestRange> ranges, Access access, size_t skip) override;

  Result<GuestAddr> Map(MapRequest request);
  Result<> Unmap(GuestAddr start, uint64_t size);
  // Makes every access to mappings of the files that `forbidden` picks raise SIGBUS.
  void Revoke(absl::FunctionRef<bool(const Mapping&)> forbidden);

  // A copy of the map, in address order.
  std::vector<Mapping> Mappings() const;
  // Of the whole space, or of the part in [start, end).
  MemoryUsage Usage(GuestAddr start = 0, GuestAddr end = ~GuestAddr{0}) const;
  const ProgramLayout& layout() const { return layout_; }

 private:
  void Unpin() override;
  ProgramLayout layout_;
};

}  // namespace kvmsbx
