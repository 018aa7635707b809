// Measures from outside the memory that a sandbox holds: its monitor's anonymous pages and page
// tables, its memfds (shared pages), and its scratch files. The page cache of grants is not
// counted.
#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

namespace kvmsbx {

class MemoryMeter {
 public:
  explicit MemoryMeter(pid_t monitor);

  // A figure above `limit` is fresh. Otherwise the share of memfds, which is slow to get, may be
  // some milliseconds old.
  uint64_t Measure(uint64_t limit);

 private:
  void CountMemfds();

  const std::string proc_;
  dev_t memfd_device_ = 0;
  uint64_t memfd_bytes_ = 0;
  absl::Time recount_at_ = absl::InfinitePast();
};

}  // namespace kvmsbx
