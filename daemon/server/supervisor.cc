#include "daemon/server/supervisor.h"

#include <poll.h>

#include <csignal>
#include <thread>

#include "daemon/server/call.h"

namespace kvmsbx {
namespace {

constexpr absl::Duration kEndPatience = absl::Seconds(6);

v1::ExitStatus Lost() {
  v1::ExitStatus exit;
  exit.set_reason(v1::ExitStatus::REASON_FAILED);
  exit.set_code(125);
  exit.set_message("the sandbox's supervisor has died");
  return exit;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Supervisor>> Supervisor::Launch(const std::string& socket_path,
                                                               EventHub& events) {
  Channel owner = TRY_STATUS(LaunchSupervisor(socket_path)).owner;
  return Watch(std::make_shared<Supervisor>(socket_path, std::move(owner)), events);
}

absl::StatusOr<std::shared_ptr<Supervisor>> Supervisor::Reconnect(const std::string& socket_path,
                                                                  EventHub& events) {
  Channel owner = TRY_STATUS(Channel::Connect(socket_path));
  return Watch(std::make_shared<Supervisor>(socket_path, std::move(owner)), events);
}

absl::StatusOr<std::shared_ptr<Supervisor>> Supervisor::Watch(
    std::shared_ptr<Supervisor> supervisor, EventHub& events) {
  internal::Request request;
  request.mutable_watch_events();
  auto watch = [supervisor, &events, channel = TRY_STATUS(supervisor->Send(request))] {
    supervisor->exit_ = Lost();
    for (;;) {
      auto reply = ReceiveReply(channel);
      if (!reply.ok() || !reply->has_event()) break;
      if (reply->event().has_exit()) supervisor->exit_ = reply->event().exit();
      events.Publish(std::move(*reply->mutable_event()));
    }
    supervisor->ended_.Notify();
  };
  try {
    std::thread(std::move(watch)).detach();
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return supervisor;
}

absl::StatusOr<Channel> Supervisor::Send(const internal::Request& request) const {
  auto channel = Channel::Connect(socket_path_);
  if (absl::IsResourceExhausted(channel.status())) return channel;
  if (!channel.ok()) return absl::UnavailableError("the sandbox has gone");
  RETURN_IF_ERROR(channel->Send(request));
  return channel;
}

absl::StatusOr<internal::Reply> Supervisor::Ask(const internal::Request& request) const {
  return ReceiveReply(TRY_STATUS(Send(request)));
}

v1::ExitStatus Supervisor::AwaitEnd() const {
  return ended_.WaitForNotificationWithTimeout(kEndPatience) ? exit_ : Lost();
}

void Supervisor::Kill() const {
  if (ended()) return;
  internal::Request request;
  request.mutable_signal()->set_signal(SIGKILL);
  const auto channel = Send(request);  // Kept open, since closing it would cancel the request.
  AwaitEnd();
}

void Supervisor::Dismiss() const {
  internal::Request request;
  request.mutable_remove();
  // One that has died has left its socket behind.
  if (!owner_.Send(request).ok()) unlink(socket_path_.c_str());
}

absl::Status AwaitMessage(const Channel& channel, int stop_fd) {
  pollfd fds[] = {{channel.fd(), POLLIN}, {stop_fd, POLLIN}};
  if (TEMP_FAILURE_RETRY(poll(fds, 2, -1)) < 0) return ErrnoStatus("poll");
  return fds[1].revents != 0 ? ClientGone() : absl::OkStatus();
}

absl::StatusOr<internal::Reply> AwaitReply(const Channel& channel, int stop_fd,
                                           std::vector<UniqueFd>* fds) {
  RETURN_IF_ERROR(AwaitMessage(channel, stop_fd));
  return ReceiveReply(channel, fds);
}

}  // namespace kvmsbx
