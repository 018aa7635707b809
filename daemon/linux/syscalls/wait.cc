#include <sys/wait.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/pidfd.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr unsigned kCommonOptions =
    WNOHANG | WSTOPPED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

struct Wanted {
  int type = P_ALL;  // Or P_PID or P_PGID.
  pid_t id = 0;
  unsigned options = 0;
};

struct Change {
  siginfo_t info = KernelSignal(0);  // With no pid if nothing has changed.
  int status = 0;
  ResourceUsage usage;
};

bool Matches(const Process& child, const Wanted& wanted)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if ((wanted.options & __WALL) == 0 &&
      (child.exit_signal != SIGCHLD) != ((wanted.options & __WCLONE) != 0)) {
    return false;
  }
  return wanted.type == P_ALL ||
         (wanted.type == P_PID ? child.pid() : child.group->id) == wanted.id;
}

// EAGAIN if there are children to wait for.
Result<Change> Collect(Process& parent, const Wanted& wanted) {
  absl::MutexLock lock(&tasks_mutex);
  int error = ECHILD;
  for (Process* child : parent.children) {
    if (!Matches(*child, wanted)) continue;
    const bool dead = child->state == Process::State::kZombie;
    if (dead && (wanted.options & WEXITED) == 0) continue;
    error = EAGAIN;
    const std::optional<int> status = dead ? child->exit_status : child->unreported_change;
    if (!status ||
        (!dead && (wanted.options & (WIFSTOPPED(*status) ? WSTOPPED : WCONTINUED)) == 0)) {
      continue;
    }
    Change change = {ChildSignal(*child, *status), *status, child->Usage()};
    change.usage += child->children_usage;
    if ((wanted.options & WNOWAIT) != 0) return change;
    child->unreported_change.reset();
    if (dead) {
      parent.children_usage += change.usage;
      Reap(*child);
    }
    return change;
  }
  return Errno{error};
}

Result<Change> Await(Task& task, Wanted wanted) {
  if (wanted.type == P_PGID && wanted.id == 0) {
    absl::MutexLock lock(&tasks_mutex);
    wanted.id = task.process().group->id;
  }
  Result<Change> change = Errno{EAGAIN};
  TRY(task.WaitUntil(task.process().changes, [&] {
    change = Collect(task.process(), wanted);
    return !change.Is(EAGAIN) || (wanted.options & WNOHANG) != 0;
  }));
  return change.Is(EAGAIN) ? Change() : std::move(change);
}

Result<pid_t> Wait4(Task& task, pid_t pid, GuestPtr<int> status_out, unsigned options,
                    GuestPtr<rusage> usage_out) {
  if ((options & ~kCommonOptions) != 0) return Errno{EINVAL};
  if (pid == INT32_MIN) return Errno{ESRCH};
  const int type = pid == -1 ? P_ALL : pid > 0 ? P_PID : P_PGID;
  const Change change = TRY(Await(task, {type, std::abs(pid), options | WEXITED}));
  if (change.info.si_pid == 0) return 0;
  TRY(task.memory().WriteIfWanted(status_out, change.status));
  TRY(task.memory().WriteIfWanted(usage_out, change.usage.ToRusage()));
  return change.info.si_pid;
}

Result<> Waitid(Task& task, int type, pid_t id, GuestPtr<siginfo_t> info_out, unsigned options,
                GuestPtr<rusage> usage_out) {
  if ((options & ~(kCommonOptions | WEXITED | WNOWAIT)) != 0 ||
      (options & (WEXITED | WSTOPPED | WCONTINUED)) == 0 || type < P_ALL || type > P_PIDFD ||
      (type != P_ALL && id < (type == P_PID ? 1 : 0))) {
    return Errno{EINVAL};
  }
  Wanted wanted = {type, id, options};
  if (type == P_PIDFD) {
    const std::shared_ptr<PidFile> file = TRY(task.files().GetAs<PidFile>(id, EBADF));
    wanted = {P_PID, file->process().pid(), options | (file->nonblocking() ? WNOHANG : 0U)};
  }
  Change change = TRY(Await(task, wanted));
  if (change.info.si_pid == 0) {
    if (wanted.options != options) return Errno{EAGAIN};
    change.info.si_code = 0;
  } else {
    TRY(task.memory().WriteIfWanted(usage_out, change.usage.ToRusage()));
  }
  return task.memory().WriteIfWanted(info_out, change.info);
}

const SyscallFamily kFamily("Processes and threads", {
                                                         SYSCALL(wait4, Wait4),
                                                         SYSCALL(waitid, Waitid),
                                                     });

}  // namespace
}  // namespace kvmsbx
