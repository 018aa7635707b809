#include "daemon/linux/fs/counters.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

namespace kvmsbx {

Result<std::shared_ptr<File>> EventFd::Create(unsigned count, int flags) {
  return std::make_shared<EventFd>(flags,
                                   TRY(HostFd(eventfd(count, flags | EFD_NONBLOCK | EFD_CLOEXEC))));
}

Result<size_t> EventFd::Read(Task& task, const IoBuffer& buffer) {
  if (buffer.size() < sizeof(uint64_t)) return Errno{EINVAL};
  return Retry(task, POLLIN, [&] { return ReadHost(buffer); });
}

Result<size_t> EventFd::Write(Task& task, const IoBuffer& buffer) {
  uint64_t count = 0;
  if (buffer.size() < sizeof count) return Errno{EINVAL};
  TRY(buffer.Take(&count, sizeof count));
  const auto attempt = [&]() -> Result<size_t> {
    return HostResult(write(host_fd(), &count, sizeof count));
  };
  return Retry(task, POLLOUT, attempt);
}

Result<std::shared_ptr<File>> TimerFd::Create(clockid_t clock, int flags) {
  if (clock == CLOCK_REALTIME_ALARM || clock == CLOCK_BOOTTIME_ALARM) return Errno{EPERM};
  return std::make_shared<TimerFd>(
      clock, flags, TRY(HostFd(timerfd_create(clock, flags | TFD_NONBLOCK | TFD_CLOEXEC))));
}

Result<itimerspec> TimerFd::Set(int flags, itimerspec setting) {
  const Nanos when = TRY(ToNanos(setting.it_value));
  if ((flags & TFD_TIMER_ABSTIME) != 0 && when != 0 && when != kForever) {
    // The guest's clock need not read as the host's does. In this order the timer is never early.
    const Nanos guest_now = TRY(ClockNow(clock_));
    timespec host_now;
    clock_gettime(clock_, &host_now);
    Nanos host_when = 0;
    if (!__builtin_add_overflow(when - guest_now, TRY(ToNanos(host_now)), &host_when)) {
      setting.it_value = ToTimespec(std::max<Nanos>(host_when, 1));
    }
  }
  itimerspec old;
  TRY(HostResult(timerfd_settime(host_fd(), flags, &setting, &old)));
  return old;
}

Result<itimerspec> TimerFd::Get() const {
  itimerspec setting;
  TRY(HostResult(timerfd_gettime(host_fd(), &setting)));
  return setting;
}

Result<size_t> TimerFd::Read(Task& task, const IoBuffer& buffer) {
  if (buffer.size() < sizeof(uint64_t)) return Errno{EINVAL};
  return Retry(task, POLLIN, [&] { return ReadHost(buffer); });
}

}  // namespace kvmsbx
