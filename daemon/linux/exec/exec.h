// Replaces the program that a task runs.
#pragma once

#include "daemon/linux/exec/loader.h"
#include "vcpu/vcpu.h"

namespace kvmsbx {

// On an error the old program goes on.
Result<> Execute(Task& task, ExecRequest request);

// Makes a loaded program the task's own: its memory, ids, name and registers. `placement` is a slot
// in that memory.
void Install(Task& task, LoadedProgram program, const vcpu::Placement& placement);

}  // namespace kvmsbx
