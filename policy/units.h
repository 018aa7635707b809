// Sizes and durations as people write them.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <absl/time/time.h>

#include <cstdint>
#include <string>

namespace kvmsbx {

inline constexpr uint64_t kUnlimited = UINT64_MAX;

// "4096", "256MiB", "1.5g" or "unlimited". K, M, G, T and KiB... count in 1024s, KB... in 1000s.
absl::StatusOr<uint64_t> ParseSize(absl::string_view text);

// "30s", "1h30m", "250ms", "2.5" (seconds) or "unlimited". It must be above zero.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// "256MiB", "1.5GiB", "100B".
std::string FormatSize(uint64_t bytes);

}  // namespace kvmsbx
