// Makes this process stand in for one in a sandbox: its stdio, its signals and its terminal.
#pragma once

#include "client/process.h"

namespace kvmsbx {

// Returns once the process has ended, with the terminal as it was. Only once in a program.
absl::StatusOr<v1::ProcessEvent> Attach(Process& process, Process::Stdio stdio, bool terminal);

}  // namespace kvmsbx
