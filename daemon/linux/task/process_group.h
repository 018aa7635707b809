// Membership of process groups and sessions. These functions keep Kernel::groups right.
#pragma once

#include <memory>

#include "daemon/linux/task/process.h"

namespace kvmsbx {

// Moves the process out of the group that it is in, if any.
void JoinGroup(Process& process, std::shared_ptr<ProcessGroup> group)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// For a process that is being reaped: a zombie is still a member.
void LeaveGroup(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Makes the process the leader of a new session and group, with no terminal.
void StartSession(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Null if there is none. After a hangup, it is the group that was in the foreground then.
ProcessGroup* ForegroundGroup(Kernel& kernel, const Session& session)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Takes the terminal, if there is one, from every process of the session.
void DetachTerminal(Kernel& kernel, Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
// Hangs up the session that the process leads, and the stopped groups that its exit orphans. Call
// it before the children are reparented.
void JobControlOnExit(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

}  // namespace kvmsbx
