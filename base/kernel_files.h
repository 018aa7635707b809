// The small text files of /proc and of cgroups.
#pragma once

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>

#include <string>

#include "base/status.h"
#include "base/unique_fd.h"

namespace kvmsbx {

inline absl::StatusOr<std::string> ReadKernelFile(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoStatus(path);
  std::string text;
  char buffer[4096];
  while (const ssize_t got = read(fd.get(), buffer, sizeof buffer)) {
    if (got < 0) return ErrnoStatus(path);
    text.append(buffer, got);
  }
  return text;
}

inline absl::Status WriteKernelFile(const std::string& path, absl::string_view text) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!fd.valid() || write(fd.get(), text.data(), text.size()) < 0) return ErrnoStatus(path);
  return absl::OkStatus();
}

// The number after `key` on the first line that starts with it, or 0.
inline uint64_t NumberAfter(absl::string_view text, absl::string_view key) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::ConsumePrefix(&line, key)) return strtoull(std::string(line).c_str(), nullptr, 10);
  }
  return 0;
}

}  // namespace kvmsbx
