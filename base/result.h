// A value or an errno: the error type of everything that answers a guest.
//
//   Result<size_t> Size(int fd) {
//     struct stat st;
//     TRY(HostResult(fstat(fd, &st)));
//     if (!S_ISREG(st.st_mode)) return Errno{EINVAL};
//     return st.st_size;
//   }
#pragma once

#include <cerrno>
#include <optional>
#include <type_traits>
#include <utility>

namespace kvmsbx {

// Any Linux errno, written `Errno{EINVAL}`. The named values never reach a guest: the dispatcher
// settles them.
enum class Errno : int {
  kNone = 0,
  // Interrupted. The call restarts unless a handler without SA_RESTART runs.
  kRestartSys = 512,
  // Interrupted. The call always restarts.
  kRestartAlways = 513,
  // Interrupted. The call restarts only if no handler runs.
  kRestartNoHandler = 514,
  // The call came by mailbox and would block. It is made again on the task's own thread.
  kNeedsOwnThread = 520,
};

template <typename T = void>
class [[nodiscard]] Result {
 public:
  Result(Errno error) : error_(error) {}

  template <typename U = T>
  requires std::is_convertible_v<U, T> Result(U&& value)
      : value_(std::in_place, std::forward<U>(value)) {}

  template <typename U>
  requires std::is_convertible_v<U, T> Result(Result<U>&& other) : error_(other.error()) {
    if (other.ok()) value_.emplace(*std::move(other));
  }

  bool ok() const { return error_ == Errno::kNone; }
  Errno error() const { return error_; }
  bool Is(int error) const { return error_ == Errno{error}; }

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return std::move(*value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }
  T value_or(T fallback) const { return ok() ? *value_ : std::move(fallback); }

 private:
  std::optional<T> value_;
  Errno error_ = Errno::kNone;
};

// Success is written `return {};`.
template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Errno error) : error_(error) {}

  bool ok() const { return error_ == Errno::kNone; }
  Errno error() const { return error_; }
  bool Is(int error) const { return error_ == Errno{error}; }
  void operator*() const {}

 private:
  Errno error_ = Errno::kNone;
};

// Wraps the return value of a host call that reports failure as -1 and errno.
template <typename T>
Result<T> HostResult(T returned) {
  if (returned == -1) return Errno{errno};
  return returned;
}

}  // namespace kvmsbx

// Yields the value of a Result, or returns its error from the enclosing function.
#define TRY(...)                                     \
  __extension__({                                    \
    auto try_result = (__VA_ARGS__);                 \
    if (!try_result.ok()) return try_result.error(); \
    *std::move(try_result);                          \
  })
