// Propagation for absl::Status, the error type of everything that does not answer a guest.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cerrno>
#include <utility>

namespace kvmsbx {

// The failure of the host call just made, as "`what`: reason".
inline absl::Status ErrnoStatus(absl::string_view what) { return absl::ErrnoToStatus(errno, what); }

}  // namespace kvmsbx

#define RETURN_IF_ERROR(...)                                                          \
  do {                                                                                \
    if (absl::Status try_status = (__VA_ARGS__); !try_status.ok()) return try_status; \
  } while (false)

// Yields the value of a StatusOr, or returns its status from the enclosing function.
#define TRY_STATUS(...)                                          \
  __extension__({                                                \
    auto try_status = (__VA_ARGS__);                             \
    if (!try_status.ok()) return std::move(try_status).status(); \
    *std::move(try_status);                                      \
  })
