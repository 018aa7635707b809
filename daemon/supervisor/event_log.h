// A sandbox's latest events, and the tally of its denials for the report.
#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <optional>

#include "daemon/supervisor/changes.h"
#include "proto/process.pb.h"

namespace kvmsbx {

class EventLog {
 public:
  static constexpr size_t kMaxEvents = 1024;
  static constexpr size_t kMaxDenials = 64;

  explicit EventLog(Changes& changes) : changes_(changes) {}

  // Later events carry these.
  void SetLabel(const std::string& sandbox, uint64_t generation);
  void Add(v1::Event::Kind kind, v1::Event event = {});
  void AddDenial(v1::Event::Kind kind, v1::Denial denial);

  // The event at `position`, which it advances, or one that counts those that are gone.
  std::optional<v1::Event> Read(uint64_t& position);
  std::vector<v1::Denial> Denials();

 private:
  Changes& changes_;
  absl::Mutex mutex_;
  std::string sandbox_ ABSL_GUARDED_BY(mutex_);
  uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<v1::Event> events_ ABSL_GUARDED_BY(mutex_);
  uint64_t first_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<v1::Denial> denials_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
