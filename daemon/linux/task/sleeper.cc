#include "daemon/linux/task/sleeper.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/linux/task/host_thread.h"

namespace kvmsbx {
namespace {

// The C library's ppoll would copy the timeout.
bool Poll(std::span<pollfd> fds, void* timeout) {
  return syscall(SYS_ppoll, fds.data(), fds.size(), timeout, nullptr, 0) > 0;
}

}  // namespace

bool Sleeper::AnyReady(std::span<pollfd> fds) {
  timespec none = {};
  return !fds.empty() && Poll(fds, &none);
}

bool Sleeper::Sleep(Nanos timeout, std::span<pollfd> fds) {
  timeout_[0].store(timeout / kSecond, std::memory_order_relaxed);
  timeout_[1].store(timeout % kSecond, std::memory_order_relaxed);
  uint32_t awake = kAwake;
  bool ready = false;
  if (!state_.compare_exchange_strong(awake, fds.empty() ? kOnFutex : kOnFds)) {
    ready = AnyReady(fds);
  } else if (fds.empty()) {
    SleepOn(state_, kOnFutex, timeout);
  } else {
    ready = Poll(fds, timeout_);
  }
  state_ = kAwake;
  return ready;
}

void Sleeper::Wake() {
  const uint32_t state = state_.exchange(kWoken);
  if (state == kOnFutex) WakeSleeper(state_);
  if (state == kOnFds) {
    timeout_[0] = timeout_[1] = 0;
    Kick(thread_);
  }
}

}  // namespace kvmsbx
