#include "daemon/server/warm_pool.h"

#include <absl/strings/str_cat.h>

#include <cstdlib>

#include "daemon/server/log.h"

namespace kvmsbx {
namespace {

constexpr absl::Duration kHeadStart = absl::Milliseconds(90);

}  // namespace

std::string RandomName() { return absl::StrCat(absl::Hex(arc4random(), absl::kZeroPad8)); }

WarmPool::WarmPool(std::string directory, size_t size, EventHub& events)
    : directory_(std::move(directory)),
      size_(size),
      events_(events),
      refiller_(&WarmPool::Refill, this) {}

absl::StatusOr<std::shared_ptr<Supervisor>> WarmPool::Take() {
  {
    const absl::MutexLock lock(&mutex_);
    failing_ = false;
    if (!warm_.empty()) {
      auto supervisor = std::move(warm_.front());
      warm_.pop_front();
      return supervisor;
    }
  }
  return Launch();
}

absl::StatusOr<std::shared_ptr<Supervisor>> WarmPool::Launch() const {
  return Supervisor::Launch(absl::StrCat(directory_, "/", RandomName(), RandomName()), events_);
}

void WarmPool::Refill() {
  for (;;) {
    mutex_.LockWhen(absl::Condition(this, &WarmPool::HasWork));
    // Warming up takes a core, which the program that has just started could use.
    mutex_.AwaitWithTimeout(absl::Condition(this, &WarmPool::HasUrgentWork), kHeadStart);
    const bool closed = closed_;
    mutex_.Unlock();
    if (closed) return;
    auto supervisor = Launch();
    if (!supervisor.ok()) LogWarning(supervisor.status().message());
    const absl::MutexLock lock(&mutex_);
    failing_ = !supervisor.ok();
    if (supervisor.ok()) warm_.push_back(*std::move(supervisor));
  }
}

void WarmPool::Close() {
  mutex_.Lock();
  closed_ = true;
  mutex_.Unlock();
  refiller_.join();
  const absl::MutexLock lock(&mutex_);
  for (const auto& supervisor : std::exchange(warm_, {})) supervisor->Dismiss();
}

}  // namespace kvmsbx
