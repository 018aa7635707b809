// What a task does about the signals that wait for it. Only the task itself calls these.
#pragma once

#include "daemon/linux/task/task.h"

namespace kvmsbx {

// Stops, dies, or sets up handlers to run, until no unblocked signal is left.
void DeliverSignals(Task& task) ABSL_LOCKS_EXCLUDED(tasks_mutex);
bool HasSignalToDeliver(Task& task) ABSL_LOCKS_EXCLUDED(tasks_mutex);
// A signal that the task's own instruction raised. Blocked or ignored, it is fatal.
void ForceSignal(Task& task, const siginfo_t& info) ABSL_LOCKS_EXCLUDED(tasks_mutex);

void SetSignalMask(Task& task, SignalSet mask) ABSL_LOCKS_EXCLUDED(tasks_mutex);
// Undoes Task::UseTemporaryMask.
void RestoreSavedMask(Task& task) ABSL_LOCKS_EXCLUDED(tasks_mutex);

// Takes one of `wanted` without running its handler. ETIMEDOUT if none comes.
Result<siginfo_t> AwaitSignal(Task& task, SignalSet wanted, Deadline deadline)
    ABSL_LOCKS_EXCLUDED(tasks_mutex);

// As exec does: ignored signals stay ignored.
void ResetHandlers(SignalActions& actions);

}  // namespace kvmsbx
