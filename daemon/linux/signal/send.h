// What happens when a signal is sent: see also Task::SendSignal and Process::SendSignal.
//
// A thread's mask lives in its slot, where the stub changes it without telling the monitor. So a
// sender first notes the signal in the slot and then reads the mask; the stub does the reverse.
#pragma once

#include "daemon/linux/task/task.h"

namespace kvmsbx {

enum class DefaultAction { kIgnore, kStop, kTerminate };

DefaultAction DefaultActionOf(int signal);
bool IsIgnored(const SignalAction& action, int signal);

// Finds threads for the process's signals, after one has blocked them or exited.
void RetargetSignals(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Drops pending signals from the process and all its threads.
void DiscardSignals(Process& process, SignalSet signals) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

// Asks every thread to stop.
void BeginStop(Process& process, int signal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Tells the parent, if the last thread has now stopped.
void CompleteStop(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
