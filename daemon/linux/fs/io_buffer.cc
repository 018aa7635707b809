#include "daemon/linux/fs/io_buffer.h"

#include <algorithm>
#include <climits>
#include <cstring>

namespace kvmsbx {

IoBuffer::IoBuffer(GuestMemory& memory, std::span<const GuestRange> ranges)
    : memory_(&memory), ranges_(ranges) {
  for (const GuestRange& range : ranges) size_ += std::min(range.size, kMaxTransfer - size_);
}

IoBuffer IoBuffer::First(size_t size) const {
  IoBuffer first = *this;
  first.size_ = std::min(size, size_);
  return first;
}

template <typename Copy>
Result<size_t> IoBuffer::EachRange(size_t size, size_t skip, Copy copy) const {
  size_t done = 0;
  for (const GuestRange& range : ranges_) {
    if (done == size) break;
    if (skip >= range.size) {
      skip -= range.size;
      continue;
    }
    const size_t part = std::min(range.size - skip, size - done);
    TRY(copy(range.address + skip, done, part));
    done += part;
    skip = 0;
  }
  return done;
}

Result<IoBuffer::Pinned> IoBuffer::Pin(Access access, size_t skip) const {
  Pinned pinned;
  if (skip >= size_) return pinned;
  if (!memory_) {
    pinned.own_ = {bytes_ + skip, size_ - skip};
    return pinned;
  }
  absl::InlinedVector<GuestRange, 8> wanted;
  TRY(EachRange(size_ - skip, skip, [&](GuestAddr address, size_t, size_t part) {
    wanted.push_back({address, part});
    return Result<>();
  }));
  pinned.guest_ = TRY(memory_->Pin(wanted, access));
  return pinned;
}

Result<size_t> IoBuffer::Fill(const void* from, size_t size, size_t skip) const {
  size = std::min(size, size_ - std::min(skip, size_));
  if (!memory_) {
    if (size > 0) std::memcpy(bytes_ + skip, from, size);
    return size;
  }
  return EachRange(size, skip, [&](GuestAddr address, size_t done, size_t part) {
    return memory_->WriteBytes(address, static_cast<const char*>(from) + done, part);
  });
}

Result<size_t> IoBuffer::Take(void* to, size_t size, size_t skip) const {
  size = std::min(size, size_ - std::min(skip, size_));
  if (!memory_) {
    if (size > 0) std::memcpy(to, bytes_ + skip, size);
    return size;
  }
  return EachRange(size, skip, [&](GuestAddr address, size_t done, size_t part) {
    return memory_->ReadBytes(address, static_cast<char*>(to) + done, part);
  });
}

Result<std::vector<GuestRange>> ReadIovecs(GuestMemory& memory, GuestPtr<GuestRange> iovecs,
                                           size_t count) {
  if (count > IOV_MAX) return Errno{EINVAL};
  if (count == 0) return std::vector<GuestRange>();
  std::vector<GuestRange> ranges = TRY(memory.ReadArray(iovecs, count));
  size_t total = 0;
  for (GuestRange& range : ranges) {
    if (range.size > SSIZE_MAX) return Errno{EINVAL};
    range.size = std::min(range.size, kMaxTransfer - total);
    total += range.size;
  }
  return ranges;
}

}  // namespace kvmsbx
