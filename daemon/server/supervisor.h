// The daemon's hold on one supervisor, from warm to dismissed.
#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/synchronization/notification.h>

#include <memory>
#include <string>

#include "daemon/server/event_hub.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {

class Supervisor {
 public:
  // Both pass its events on to `events` for as long as it lives.
  static absl::StatusOr<std::shared_ptr<Supervisor>> Launch(const std::string& socket_path,
                                                            EventHub& events);
  static absl::StatusOr<std::shared_ptr<Supervisor>> Reconnect(const std::string& socket_path,
                                                               EventHub& events);

  Supervisor(std::string socket_path, Channel owner)
      : socket_path_(std::move(socket_path)), owner_(std::move(owner)) {}

  // For Start, and for the Wait of an attached run.
  const Channel& owner() const { return owner_; }

  // Sends `request` on a new connection, from which the replies are then read.
  absl::StatusOr<Channel> Send(const internal::Request& request) const;
  absl::StatusOr<internal::Reply> Ask(const internal::Request& request) const;

  // Whether the sandbox has ended, as far as events have told.
  bool ended() const { return ended_.HasBeenNotified(); }
  // Waits for that, and returns how it ended, without usage and denials.
  v1::ExitStatus AwaitEnd() const;

  // Ends the sandbox, and waits for a few seconds at most until that is seen.
  void Kill() const;
  // Tells the supervisor to exit.
  void Dismiss() const;

 private:
  static absl::StatusOr<std::shared_ptr<Supervisor>> Watch(std::shared_ptr<Supervisor> supervisor,
                                                           EventHub& events);

  const std::string socket_path_;
  const Channel owner_;
  absl::Notification ended_;
  v1::ExitStatus exit_;  // Written before `ended_` is notified.
};

// The next reply, unless `stop_fd` becomes readable first.
absl::StatusOr<internal::Reply> AwaitReply(const Channel& channel, int stop_fd,
                                           std::vector<UniqueFd>* fds = nullptr);
// The same for any message: returns once there is one to receive.
absl::Status AwaitMessage(const Channel& channel, int stop_fd);

}  // namespace kvmsbx
