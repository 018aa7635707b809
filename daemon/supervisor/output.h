// Output that passes through the supervisor: to the log of a detached sandbox, or on its way to the
// daemon when there is a limit on it. Other output does not come this way.
#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <functional>
#include <optional>

#include "daemon/supervisor/changes.h"
#include "policy/units.h"
#include "proto/internal.pb.h"

namespace kvmsbx {

class Output {
 public:
  static constexpr size_t kLogBytes = 8 << 20;

  Output(Changes& changes, std::function<void()> limit_reached)
      : changes_(changes), limit_reached_(std::move(limit_reached)) {}

  // Moves `from` to `to`, or without one to the log, on a thread of its own.
  void Pump(uint32_t stream, UniqueFd from, UniqueFd to);
  void SetLimit(uint64_t bytes);
  // Waits until every pump has seen the end of its input. One may be held up by its reader.
  void Drain(absl::Duration patience);

  // The log from byte `position` on, which it advances. Nothing at the end.
  std::optional<internal::Output> Read(uint64_t& position);
  uint64_t end();

 private:
  // Counts `size` bytes, and says how many of them are within the limit.
  size_t Admit(size_t size);
  void Log(uint32_t stream, absl::string_view data);

  struct Piece {
    uint64_t position;
    uint32_t stream;
    std::string data;
  };

  Changes& changes_;
  const std::function<void()> limit_reached_;
  absl::Mutex mutex_;
  int pumps_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t limit_ ABSL_GUARDED_BY(mutex_) = kUnlimited;
  uint64_t admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Piece> log_ ABSL_GUARDED_BY(mutex_);
  uint64_t end_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kvmsbx
