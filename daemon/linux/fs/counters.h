// eventfd and timerfd: files that hold a 64-bit count.
#pragma once

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class EventFd : public AnonymousFile {
 public:
  EventFd(int flags, UniqueFd fd)
      : AnonymousFile("[eventfd]", O_RDWR | (flags & O_NONBLOCK), std::move(fd)) {}
  static Result<std::shared_ptr<File>> Create(unsigned count, int flags);

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override;
};

class TimerFd : public AnonymousFile {
 public:
  TimerFd(clockid_t clock, int flags, UniqueFd fd)
      : AnonymousFile("[timerfd]", O_RDWR | (flags & O_NONBLOCK), std::move(fd)), clock_(clock) {}
  static Result<std::shared_ptr<File>> Create(clockid_t clock, int flags);

  // Gives the old setting.
  Result<itimerspec> Set(int flags, itimerspec setting);
  Result<itimerspec> Get() const;
  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;

 private:
  const clockid_t clock_;
};

}  // namespace kvmsbx
