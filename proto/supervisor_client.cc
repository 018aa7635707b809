#include "proto/supervisor_client.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>

#include <climits>
#include <csignal>

namespace kvmsbx {

absl::StatusOr<std::string> SiblingProgram(absl::string_view name) {
  char self[PATH_MAX];
  const ssize_t size = readlink("/proc/self/exe", self, sizeof self);
  if (size < 0) return ErrnoStatus("/proc/self/exe");
  const absl::string_view path(self, size);
  return absl::StrCat(path.substr(0, path.rfind('/') + 1), name);
}

absl::StatusOr<LaunchedSupervisor> LaunchSupervisor(const std::string& socket_path) {
  const std::string program = TRY_STATUS(SiblingProgram("kvmsbx-supervisor"));
  auto [ours, theirs] = TRY_STATUS(Channel::Pair());
  const UniqueFd listener = TRY_STATUS(Channel::Listen(socket_path));
  absl::Cleanup remove_socket = [&] { unlink(socket_path.c_str()); };
  // Out of the way of the numbers that the child's descriptors get.
  const UniqueFd owner(fcntl(theirs.fd(), F_DUPFD_CLOEXEC, kSupervisorOwnerFd + 1));
  if (!owner.valid()) return ErrnoStatus("dup");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, listener.get(), kSupervisorListenerFd);
  posix_spawn_file_actions_adddup2(&actions, owner.get(), kSupervisorOwnerFd);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, kSupervisorOwnerFd + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const char* args[] = {"kvmsbx-supervisor", socket_path.c_str(), nullptr};
  pid_t pid;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, const_cast<char**>(args), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot start ", program));
  std::move(remove_socket).Cancel();
  return LaunchedSupervisor{pid, std::move(ours)};
}

absl::StatusOr<internal::Reply> ReceiveReply(const Channel& channel, std::vector<UniqueFd>* fds) {
  internal::Reply reply;
  RETURN_IF_ERROR(channel.Receive(reply, fds));
  RETURN_IF_ERROR(FromProto(reply.error()));
  return reply;
}

absl::StatusOr<internal::Reply> Call(const Channel& channel, const internal::Request& request,
                                     std::vector<UniqueFd>* fds) {
  RETURN_IF_ERROR(channel.Send(request));
  return ReceiveReply(channel, fds);
}

absl::Status FromProto(const internal::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

internal::Error ToProto(const absl::Status& status) {
  internal::Error error;
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  return error;
}

}  // namespace kvmsbx
