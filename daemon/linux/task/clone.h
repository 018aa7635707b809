// Making tasks: threads, forked processes, and the processes that the host starts.
#pragma once

#include <linux/sched.h>

#include "daemon/linux/task/task.h"

namespace kvmsbx {

inline constexpr uint64_t kNamespaceFlags = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS |
                                            CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |
                                            CLONE_NEWNET | CLONE_NEWTIME;

// `args.stack` is the new stack pointer, and `args.stack_size` is unused. Returns the new id.
Result<pid_t> CloneTask(Task& parent, const clone_args& args);

// A number that no task, process or group has.
pid_t NewPid(Kernel& kernel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Starts a task whose memory, files and slot are in place, and puts it in the lists. With a
// `parent`, it is the first thread of a new process.
Result<> LaunchTask(Task& task, Process* parent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
