// How system calls reach the memory of a guest process.
//
//   timespec limit = TRY(task.memory().Read(limit_ptr));
//   auto pinned = TRY(task.memory().Pin({&buffer, 1}, Access::kWrite));
//   readv(fd, pinned.iov(), pinned.count());
//
// Every access honours the guest's page protections and gives EFAULT where Linux would.
#pragma once

#include <absl/container/inlined_vector.h>
#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/result.h"
#include "daemon/linux/memory/guest_ptr.h"

namespace kvmsbx {

class GuestMemory;

enum class Access { kRead, kWrite, kExecute };

// Guest bytes as host iovecs, for I/O that goes straight to guest pages. The memory map cannot
// change while one lives: never block on it, nor make another access to guest memory. Hand the
// iovecs to the host kernel only, as touching a page of a truncated file raises SIGBUS.
class PinnedBytes {
 public:
  const iovec* iov() const { return pieces_.data(); }
  int count() const { return static_cast<int>(pieces_.size()); }
  size_t size() const { return size_; }

 private:
  friend class AddressSpace;
  struct Unpin {
    void operator()(GuestMemory* memory) const;
  };
  std::unique_ptr<GuestMemory, Unpin> owner_;
  absl::InlinedVector<iovec, 8> pieces_;
  size_t size_ = 0;
};

class GuestMemory {
 public:
  static constexpr size_t kMaxPinnedBytes = 4 << 20;

  virtual ~GuestMemory() = default;

  virtual Result<> ReadBytes(GuestAddr from, void* to, size_t size) = 0;
  virtual Result<> WriteBytes(GuestAddr to, const void* from, size_t size) = 0;

  // Pins the bytes of `ranges` that follow the first `skip`. It stops short at the first unusable
  // page, at kMaxPinnedBytes or at IOV_MAX pieces, and gives EFAULT only if the first byte is bad.
  virtual Result<PinnedBytes> Pin(std::span<const GuestRange> ranges, Access access,
                                  size_t skip = 0) = 0;

  // A NUL-terminated string. ENAMETOOLONG if its first `max_size` bytes hold no NUL.
  Result<std::string> ReadString(GuestPtr<char> from, size_t max_size);

  template <typename T>
  Result<T> Read(GuestPtr<T> from) {
    T value;
    TRY(ReadBytes(from.address(), &value, sizeof value));
    return value;
  }

  template <typename T>
  Result<> Write(GuestPtr<T> to, const std::type_identity_t<T>& value) {
    return WriteBytes(to.address(), &value, sizeof value);
  }

  // As Write, but a null pointer means that the caller does not want the value.
  template <typename T>
  Result<> WriteIfWanted(GuestPtr<T> to, const std::type_identity_t<T>& value) {
    return to ? Write(to, value) : Result<>();
  }

  // The caller bounds `count`.
  template <typename T>
  Result<std::vector<T>> ReadArray(GuestPtr<T> from, size_t count) {
    std::vector<T> values(count);
    TRY(ReadBytes(from.address(), values.data(), count * sizeof(T)));
    return values;
  }

  template <typename T>
  Result<> WriteArray(GuestPtr<T> to, std::span<const std::type_identity_t<T>> values) {
    return WriteBytes(to.address(), values.data(), values.size_bytes());
  }

 private:
  friend class PinnedBytes;
  virtual void Unpin() = 0;
};

}  // namespace kvmsbx
