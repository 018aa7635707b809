#include "daemon/supervisor/changes.h"

#include <absl/cleanup/cleanup.h>
#include <poll.h>
#include <sys/eventfd.h>

namespace kvmsbx {

void Changes::Notify() {
  const absl::MutexLock lock(&mutex_);
  for (const int waiter : waiters_) eventfd_write(waiter, 1);
}

absl::Status Changes::Await(const Channel& peer, absl::FunctionRef<bool()> done) {
  if (done()) return absl::OkStatus();
  const UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake.valid()) return ErrnoStatus("eventfd");
  {
    const absl::MutexLock lock(&mutex_);
    waiters_.push_back(wake.get());
  }
  const absl::Cleanup leave = [&] {
    const absl::MutexLock lock(&mutex_);
    std::erase(waiters_, wake.get());
  };
  while (!done()) {
    pollfd fds[] = {{peer.fd(), POLLRDHUP}, {wake.get(), POLLIN}};
    if (poll(fds, std::size(fds), -1) < 0 && errno != EINTR) return ErrnoStatus("poll");
    if (fds[0].revents != 0) return absl::CancelledError("the connection was closed");
    eventfd_t count;
    eventfd_read(wake.get(), &count);
  }
  return absl::OkStatus();
}

}  // namespace kvmsbx
