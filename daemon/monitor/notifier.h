// Sends notices to the supervisor, from any thread.
#pragma once

#include <absl/synchronization/mutex.h>
#include <sys/socket.h>

#include "proto/channel.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

class Notifier {
 public:
  explicit Notifier(Channel channel) : channel_(std::move(channel)) {}

  // Its lock is taken last of all.
  void Send(const internal::Notice& notice) {
    const absl::MutexLock lock(&mutex_);
    channel_.Send(notice).IgnoreError();  // Without a supervisor, this process is being killed.
  }

  // Returns once the supervisor, or Stop, has asked for the sandbox's end.
  void AwaitStop() const {
    internal::Notice none;
    channel_.Receive(none).IgnoreError();
  }
  void Stop() const { shutdown(channel_.fd(), SHUT_RD); }

 private:
  absl::Mutex mutex_;
  const Channel channel_;
};

}  // namespace kvmsbx
