#include "daemon/supervisor/event_log.h"

#include <absl/algorithm/container.h>
#include <absl/time/clock.h>

namespace kvmsbx {

void EventLog::SetLabel(const std::string& sandbox, uint64_t generation) {
  const absl::MutexLock lock(&mutex_);
  sandbox_ = sandbox;
  generation_ = generation;
}

void EventLog::Add(v1::Event::Kind kind, v1::Event event) {
  {
    const absl::MutexLock lock(&mutex_);
    event.set_kind(kind);
    event.set_unix_time_us(absl::ToUnixMicros(absl::Now()));
    event.set_sandbox(sandbox_);
    event.set_generation(generation_);
    events_.push_back(std::move(event));
    if (events_.size() > kMaxEvents) {
      events_.pop_front();
      ++first_;
    }
  }
  changes_.Notify();
}

void EventLog::AddDenial(v1::Event::Kind kind, v1::Denial denial) {
  if (kind == v1::Event::KIND_DENIED) {
    const absl::MutexLock lock(&mutex_);
    const auto same = absl::c_find_if(denials_, [&](const v1::Denial& earlier) {
      return earlier.kind() == denial.kind() && earlier.subject() == denial.subject();
    });
    if (same != denials_.end()) {
      same->set_count(same->count() + 1);
    } else if (denials_.size() < kMaxDenials) {
      denials_.emplace_back(denial).set_count(1);
    }
  }
  v1::Event event;
  *event.mutable_denial() = std::move(denial);
  Add(kind, std::move(event));
}

std::optional<v1::Event> EventLog::Read(uint64_t& position) {
  const absl::MutexLock lock(&mutex_);
  if (position >= first_ + events_.size()) return std::nullopt;
  if (position >= first_) return events_[position++ - first_];
  v1::Event gap;
  gap.set_kind(v1::Event::KIND_DROPPED);
  gap.set_unix_time_us(events_.front().unix_time_us());
  gap.set_sandbox(sandbox_);
  gap.set_dropped(first_ - std::exchange(position, first_));
  return gap;
}

std::vector<v1::Denial> EventLog::Denials() {
  const absl::MutexLock lock(&mutex_);
  return denials_;
}

}  // namespace kvmsbx
