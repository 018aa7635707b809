// kvmsbx-cli: the command-line client of kvmsbxd.
#include <fcntl.h>

#include "client/cli/command_line.h"
#include "client/cli/display.h"
#include "client/cli/session.h"
#include "proto/rendezvous.h"

namespace kvmsbx {
namespace {

absl::StatusOr<int> Main(std::vector<std::string> words) {
  TuneProcessForStreaming();
  // If stdio is closed, the daemon's socket must not take its place.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  std::vector<CommandEntry> commands;
  for (const auto& group : {RunCommands(), SandboxCommands(), PolicyCommands(), DoctorCommands()}) {
    commands.insert(commands.end(), group.begin(), group.end());
  }
  Invocation invocation = TRY_STATUS(ParseCommandLine(std::move(words), commands));
  int code = 0;
  if (invocation.command != nullptr) {
    Session session(invocation.addresses, invocation.tls_directory);
    code = TRY_STATUS(invocation.command->Execute(session));
  }
  RETURN_IF_ERROR(Flush());
  return code;
}

}  // namespace
}  // namespace kvmsbx

int main(int argc, char** argv) {
  const absl::StatusOr<int> code = kvmsbx::Main({argv + 1, argv + argc});
  if (!code.ok()) kvmsbx::Say(code.status().message());
  fflush(stdout);
  _exit(code.value_or(kvmsbx::kExitFailure));  // gRPC's threads are still about.
}
