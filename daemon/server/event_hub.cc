#include "daemon/server/event_hub.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/unique_fd.h"

namespace kvmsbx {

void EventHub::Publish(v1::Event event) {
  const absl::MutexLock lock(&mutex_);
  events_.push_back(std::move(event));
  if (events_.size() > kCapacity) {
    events_.pop_front();
    ++first_;
  }
  WakeReaders();
}

void EventHub::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  WakeReaders();
}

void EventHub::WakeReaders() {
  for (const int fd : std::exchange(waiting_, {})) eventfd_write(fd, 1);
}

absl::Status EventHub::Read(bool follow, int stop_fd,
                            absl::FunctionRef<bool(const v1::Event&)> deliver) {
  const UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake.valid()) return ErrnoStatus("eventfd");
  const absl::Cleanup leave = [&] {
    const absl::MutexLock lock(&mutex_);
    waiting_.erase(wake.get());
  };
  mutex_.Lock();
  uint64_t position = first_;
  const uint64_t end = follow ? UINT64_MAX : first_ + events_.size();
  mutex_.Unlock();

  while (position < end) {
    std::optional<v1::Event> event;
    {
      const absl::MutexLock lock(&mutex_);
      if (position < first_) {
        event.emplace().set_kind(v1::Event::KIND_DROPPED);
        event->set_unix_time_us(absl::ToUnixMicros(absl::Now()));
        event->set_dropped(first_ - position);
        position = first_;
      } else if (position - first_ < events_.size()) {
        event = events_[position++ - first_];
      } else if (closed_) {
        return absl::UnavailableError("the daemon is shutting down");
      } else {
        waiting_.insert(wake.get());
      }
    }
    if (event) {
      if (!deliver(*event)) break;
      continue;
    }
    pollfd fds[] = {{wake.get(), POLLIN}, {stop_fd, POLLIN}};
    if (poll(fds, 2, -1) > 0 && fds[1].revents != 0) break;
    eventfd_t count;
    eventfd_read(wake.get(), &count);
  }
  return absl::OkStatus();
}

}  // namespace kvmsbx
