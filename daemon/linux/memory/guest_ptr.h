// Addresses in a guest. None can be dereferenced: they go through an AddressSpace.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvmsbx {

using GuestAddr = uint64_t;

inline constexpr uint64_t kPageSize = 4096;

constexpr uint64_t PageFloor(uint64_t value) { return value & ~(kPageSize - 1); }
// Wraps to zero for a value in the last page.
constexpr uint64_t PageCeil(uint64_t value) { return PageFloor(value + kPageSize - 1); }
constexpr bool IsPageAligned(uint64_t value) { return value % kPageSize == 0; }

template <typename T>
class GuestPtr {
 public:
  constexpr GuestPtr() = default;
  constexpr explicit GuestPtr(GuestAddr address) : address_(address) {}

  constexpr GuestAddr address() const { return address_; }
  constexpr explicit operator bool() const { return address_ != 0; }
  constexpr GuestPtr operator+(size_t count) const {
    return GuestPtr(address_ + count * sizeof(T));
  }

  // The object of type U that lies `offset` bytes in.
  template <typename U>
  constexpr GuestPtr<U> As(size_t offset = 0) const {
    return GuestPtr<U>(address_ + offset);
  }

 private:
  GuestAddr address_ = 0;
};

// A run of guest bytes, laid out as the guest's struct iovec.
struct GuestRange {
  GuestAddr address = 0;
  uint64_t size = 0;
};

}  // namespace kvmsbx
