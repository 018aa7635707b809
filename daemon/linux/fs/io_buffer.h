// The bytes of one read or write: usually guest memory, sometimes the monitor's own.
#pragma once

#include <sys/uio.h>

#include <span>
#include <vector>

#include "base/result.h"
#include "daemon/linux/memory/guest_memory.h"

namespace kvmsbx {

// Linux moves no more than this in one call.
inline constexpr size_t kMaxTransfer = 0x7ffff000;

// It borrows what it is made from.
class IoBuffer {
 public:
  // Host iovecs, under the rules of PinnedBytes.
  class Pinned {
   public:
    const iovec* iov() const { return guest_.count() > 0 ? guest_.iov() : &own_; }
    int count() const { return guest_.count() > 0 ? guest_.count() : 1; }
    size_t size() const { return guest_.size() + own_.iov_len; }

   private:
    friend class IoBuffer;
    PinnedBytes guest_;
    iovec own_ = {};
  };

  IoBuffer(GuestMemory& memory, std::span<const GuestRange> ranges);
  IoBuffer(void* bytes, size_t size) : bytes_(static_cast<char*>(bytes)), size_(size) {}

  size_t size() const { return size_; }
  // Its first `size` bytes, or all of it.
  IoBuffer First(size_t size) const;

  // As GuestMemory::Pin. `access` is kWrite to fill the buffer.
  Result<Pinned> Pin(Access access, size_t skip = 0) const;
  // Each copies as much as fits after the buffer's first `skip` bytes, and says how much that was.
  Result<size_t> Fill(const void* from, size_t size, size_t skip = 0) const;
  Result<size_t> Take(void* to, size_t size, size_t skip = 0) const;

 private:
  template <typename Copy>
  Result<size_t> EachRange(size_t size, size_t skip, Copy copy) const;

  GuestMemory* memory_ = nullptr;
  std::span<const GuestRange> ranges_;
  char* bytes_ = nullptr;
  size_t size_ = 0;
};

// Copies in and checks a guest's iovec array, and cuts it to kMaxTransfer bytes.
Result<std::vector<GuestRange>> ReadIovecs(GuestMemory& memory, GuestPtr<GuestRange> iovecs,
                                           size_t count);

}  // namespace kvmsbx
