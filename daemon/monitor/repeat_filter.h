// Keeps a program that asks for the same thing in a loop from flooding the supervisor.
#pragma once

#include <absl/synchronization/mutex.h>

#include <ctime>
#include <map>
#include <string>
#include <string_view>

namespace kvmsbx {

class RepeatFilter {
 public:
  explicit RepeatFilter(int per_second = 1) : per_second_(per_second) {}

  // Whether the pair is within its allowance for this second.
  bool Admit(std::string_view kind, std::string_view subject) {
    const time_t now = time(nullptr);
    const absl::MutexLock lock(&mutex_);
    if (std::exchange(second_, now) != now || seen_.size() >= kMost) seen_.clear();
    return ++seen_[{std::string(kind), std::string(subject)}] <= per_second_;
  }

  void Forget() {
    const absl::MutexLock lock(&mutex_);
    seen_.clear();
  }

 private:
  static constexpr size_t kMost = 1024;

  const int per_second_;
  absl::Mutex mutex_;
  time_t second_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::pair<std::string, std::string>, int> seen_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
