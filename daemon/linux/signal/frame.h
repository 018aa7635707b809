// The frame that a signal handler finds on its stack, as x86-64 Linux lays it out.
#pragma once

#include "daemon/linux/task/task.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {

// Saves the task's registers and `old_mask`, and points the task at the handler.
Result<> PushSignalFrame(Task& task, const siginfo_t& info, const SignalAction& action,
                         SignalSet old_mask);
// rt_sigreturn.
Result<> PopSignalFrame(Task& task);
// The most stack that a frame takes, for AT_MINSIGSTKSZ.
uint64_t SignalFrameSize(const Task& task);

// The two halves of sigaltstack.
AlternateStack CurrentAlternateStack(Task& task);
Result<> SetAlternateStack(Task& task, AlternateStack stack);

}  // namespace kvmsbx
