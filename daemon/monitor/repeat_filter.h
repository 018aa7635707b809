// Keeps a program that asks for the same thing in a loop from flooding the supervisor.
#pragma once

#include <absl/synchronization/mutex.h>

#include <ctime>
#include <set>
#include <string>
#include <string_view>

namespace kvmsbx {

class RepeatFilter {
 public:
  // Whether the pair is new within this second.
  bool IsNew(std::string_view kind, std::string_view subject) {
    const time_t now = time(nullptr);
    const absl::MutexLock lock(&mutex_);
    if (std::exchange(second_, now) != now || seen_.size() >= kMost) seen_.clear();
    return seen_.emplace(kind, subject).second;
  }

  void Forget() {
    const absl::MutexLock lock(&mutex_);
    seen_.clear();
  }

 private:
  static constexpr size_t kMost = 1024;

  absl::Mutex mutex_;
  time_t second_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<std::pair<std::string, std::string>> seen_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
