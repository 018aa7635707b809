// Starting a supervisor and asking things of it. internal.proto lists the requests.
//
//   LaunchedSupervisor warm = TRY_STATUS(LaunchSupervisor(path));
//   std::vector<UniqueFd> stdio;
//   TRY_STATUS(Call(warm.owner, start, &stdio));
//   Reply ended = TRY_STATUS(Call(TRY_STATUS(Channel::Connect(path)), wait));
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "proto/channel.h"
#include "proto/internal.pb.h"

namespace kvmsbx {

// What a supervisor inherits.
inline constexpr int kSupervisorListenerFd = 3;
inline constexpr int kSupervisorOwnerFd = 4;

struct LaunchedSupervisor {
  // The caller's child, in a session of its own. The caller reaps it.
  pid_t pid;
  // A connection like any other, but when it closes, the supervisor acts as on Remove, unless its
  // sandbox was started detached.
  Channel owner;
};

// Starts the kvmsbx-supervisor that lies beside this executable, listening at `socket_path`. It
// returns at once, while the supervisor warms up: requests wait for that, and Start reports its
// failure (no KVM, no user namespaces). The supervisor shares the caller's stderr.
absl::StatusOr<LaunchedSupervisor> LaunchSupervisor(const std::string& socket_path);

// Receives one reply. An error in it becomes the status.
absl::StatusOr<internal::Reply> ReceiveReply(const Channel& channel,
                                             std::vector<UniqueFd>* fds = nullptr);

// Sends a request and receives its first reply.
absl::StatusOr<internal::Reply> Call(const Channel& channel, const internal::Request& request,
                                     std::vector<UniqueFd>* fds = nullptr);

absl::Status FromProto(const internal::Error& error);
internal::Error ToProto(const absl::Status& status);

// The path of the program `name` in this executable's directory.
absl::StatusOr<std::string> SiblingProgram(absl::string_view name);

}  // namespace kvmsbx
