// Finds the command that a command line names, and fills in its arguments.
#pragma once

#include "client/cli/command.h"

namespace kvmsbx {

struct Invocation {
  // Null if help or the version was asked for, and has been printed.
  std::unique_ptr<Command> command;
  std::vector<std::string> addresses;
  std::string tls_directory;
};

absl::StatusOr<Invocation> ParseCommandLine(std::vector<std::string> words,
                                            const std::vector<CommandEntry>& commands);

}  // namespace kvmsbx
