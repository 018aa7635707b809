#include "client/private_daemon.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/files.h"
#include "proto/rendezvous.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

constexpr absl::Duration kStartPatience = absl::Seconds(30);

// The daemon holds nothing of its starter's: no terminal, pipe, directory or ignored signal.
absl::StatusOr<pid_t> Spawn(const std::string& log) {
  const std::string program = TRY_STATUS(SiblingProgram("kvmsbxd"));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&actions, "/");
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
  const char* idle = getenv("KVMSBX_IDLE_EXIT");
  const char* args[] = {"kvmsbxd", "--idle-exit", idle != nullptr ? idle : "30s", nullptr};
  pid_t pid;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, const_cast<char**>(args), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, absl::StrCat("cannot start ", program));
  return pid;
}

}  // namespace

absl::StatusOr<Channel> ReachOwnDaemon() {
  const std::string directory = TRY_STATUS(UserRuntimeDirectory());
  const std::string socket = absl::StrCat(directory, "/", kSocketName);
  if (auto channel = Channel::Connect(socket); channel.ok()) return channel;

  // One client starts it, and the others wait here.
  const UniqueFd lock(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || flock(lock.get(), LOCK_EX) != 0) return ErrnoStatus(directory);
  const std::string log = directory + "/log";
  const absl::Time deadline = absl::Now() + kStartPatience;
  for (pid_t child = 0; absl::Now() < deadline; absl::SleepFor(absl::Milliseconds(1))) {
    if (auto channel = Channel::Connect(socket); channel.ok()) return channel;
    if (child == 0) child = TRY_STATUS(Spawn(log));
    int status = 0;
    if (waitpid(child, &status, WNOHANG) == 0) continue;
    if (!WIFEXITED(status) || WEXITSTATUS(status) != kExitDaemonExists) break;
    // The one before it is still leaving.
    child = 0;
    absl::SleepFor(absl::Milliseconds(50));
  }
  const std::string said = ReadFile(log, 1 << 20).value_or("");
  return absl::UnavailableError(
      absl::StrCat("the daemon did not start: ", absl::StripAsciiWhitespace(said)));
}

}  // namespace kvmsbx
