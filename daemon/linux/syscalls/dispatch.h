// Runs one system call, for the mailbox and for exits alike.
#pragma once

#include "daemon/linux/syscalls/table.h"

namespace kvmsbx {

// `number` is the guest's %rax.
Result<int64_t> RunSyscall(Task& task, uint64_t number, const SyscallArgs& args);
bool FitsMailbox(uint64_t number, bool has_registers);
// Once for each call, when it has its result.
void CountSyscall(Task& task, uint64_t number, bool by_mailbox);

}  // namespace kvmsbx
