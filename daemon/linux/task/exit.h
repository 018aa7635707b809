// How tasks and processes end, and how their parents hear of it.
#pragma once

#include "daemon/linux/task/process.h"

namespace kvmsbx {

// Makes every thread of the process exit. The first `wait_status` given is the one reported.
void EndProcess(Process& process, int wait_status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// As EndProcess, for the task's own, unless another thread's execve has come first. A signal number
// is the wait status of a death by that signal.
void KillProcess(Task& task, int wait_status) ABSL_LOCKS_EXCLUDED(tasks_mutex);

// For a task that has exited or executed a program.
void ReleaseVforkParent(Task& task) ABSL_LOCKS_EXCLUDED(tasks_mutex);
// The last thing that a task's thread does for it.
void ExitTask(Task& task, int wait_status) ABSL_LOCKS_EXCLUDED(tasks_mutex);

// What SIGCHLD and waitid say of a child whose state changed to this wait status.
siginfo_t ChildSignal(const Process& child, int wait_status)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Tells the parent that the process has stopped or continued.
void ReportChange(Process& process, int wait_status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Forgets a zombie.
void Reap(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
