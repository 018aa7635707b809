// Lets one host thread sleep, alone or on host fds, until another wakes it.
#pragma once

#include <poll.h>

#include <atomic>
#include <span>

#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Sleeper {
 public:
  void Bind(pid_t host_thread) { thread_ = host_thread; }
  pid_t thread() const { return thread_; }

  // Returns whether an fd is ready. It may return early.
  bool Sleep(Nanos timeout, std::span<pollfd> fds = {});
  // Ends the current Sleep, or else the next one.
  void Wake();

  static bool AnyReady(std::span<pollfd> fds);

 private:
  enum State : uint32_t { kAwake, kWoken, kOnFutex, kOnFds };

  std::atomic<uint32_t> state_ = kAwake;
  std::atomic<pid_t> thread_ = 0;
  // The timeout that ppoll reads. Zeroing it catches a thread that a kick finds not yet inside.
  std::atomic<int64_t> timeout_[2] = {};
};

}  // namespace kvmsbx
