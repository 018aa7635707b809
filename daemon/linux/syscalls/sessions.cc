// Process groups and sessions.
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"
#include "daemon/linux/task/process_group.h"

namespace kvmsbx {
namespace {

Result<pid_t> Getpgid(Task& task, pid_t pid) {
  absl::MutexLock lock(&tasks_mutex);
  return TRY(ProcessOrSelf(task, pid))->group->id;
}

Result<pid_t> Getpgrp(Task& task) { return Getpgid(task, 0); }

Result<pid_t> Getsid(Task& task, pid_t pid) {
  absl::MutexLock lock(&tasks_mutex);
  return TRY(ProcessOrSelf(task, pid))->group->session->id;
}

Result<> Setpgid(Task& task, pid_t pid, pid_t group_id) {
  if (pid == 0) pid = task.pid();
  if (group_id == 0) group_id = pid;
  if (group_id < 0) return Errno{EINVAL};

  absl::MutexLock lock(&tasks_mutex);
  Process& target = *TRY(ProcessOrSelf(task, pid));
  if (target.pid() != pid) return Errno{EINVAL};
  const std::shared_ptr<Session>& session = task.process().group->session;
  if (target.parent == &task.process()) {
    if (target.group->session != session) return Errno{EPERM};
    if (target.has_executed) return Errno{EACCES};
  } else if (&target != &task.process()) {
    return Errno{ESRCH};
  }
  if (session->id == pid) return Errno{EPERM};

  const ProcessGroup* group = task.kernel().FindGroup(group_id);
  if (group != nullptr ? group->session != session : group_id != pid) return Errno{EPERM};
  JoinGroup(target, group != nullptr ? group->members.front()->group
                                     : std::make_shared<ProcessGroup>(pid, session));
  return {};
}

Result<pid_t> Setsid(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  if (task.kernel().FindGroup(task.pid()) != nullptr) return Errno{EPERM};
  StartSession(task.process());
  return task.pid();
}

const SyscallFamily kFamily("Process groups and sessions", {
                                                               SYSCALL(getpgid, Getpgid),
                                                               SYSCALL(getpgrp, Getpgrp),
                                                               SYSCALL(getsid, Getsid),
                                                               SYSCALL(setpgid, Setpgid),
                                                               SYSCALL(setsid, Setsid),
                                                           });

}  // namespace
}  // namespace kvmsbx
