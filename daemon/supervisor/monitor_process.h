// The monitor as its supervisor sees it: a child in fresh namespaces, which may be hostile.
#pragma once

#include <absl/synchronization/mutex.h>

#include <memory>

#include "daemon/supervisor/identity.h"
#include "proto/channel.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

// The two ends of a pipe, both the monitor's to reopen.
struct Pipe {
  static absl::StatusOr<Pipe> Create(const Identity& owner);

  UniqueFd reader;
  UniqueFd writer;
};

class MonitorProcess {
 public:
  // Returns while it warms up. Call it on the main thread: the monitor dies with its caller.
  static absl::StatusOr<std::unique_ptr<MonitorProcess>> Start(const Identity& identity);
  absl::Status AwaitReady();

  // A monitor that does not answer in time is killed, and the error is then kAborted.
  absl::StatusOr<internal::Answer> Call(const internal::Command& command,
                                        absl::Span<const int> fds = {});

  // Asks it to end every guest process. It does not wait.
  void RequestStop() const;
  void Signal(int signal) const;
  // Kills it if need be, and says how it ended and what it last printed.
  std::string PostMortem() const;

  pid_t pid() const { return pid_; }
  const Channel& notices() const { return notices_; }
  Channel TakeNetwork() { return std::move(network_); }

 private:
  absl::StatusOr<internal::Answer> ReceiveAnswer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Never reaped, so the number stays its own.
  pid_t pid_ = -1;
  absl::Mutex mutex_;
  Channel control_ ABSL_GUARDED_BY(mutex_);
  Channel notices_;
  Channel network_;
  UniqueFd last_words_;
  mutable absl::Mutex words_mutex_;
  mutable std::string words_ ABSL_GUARDED_BY(words_mutex_);
};

}  // namespace kvmsbx
