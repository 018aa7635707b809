#include "daemon/linux/task/exit.h"

#include <sys/wait.h>

#include "daemon/linux/fs/file.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/send.h"
#include "daemon/linux/task/futex.h"
#include "daemon/linux/task/process_group.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/task/thread_state.h"
#include "daemon/linux/time/process_timers.h"
#include "daemon/linux/time/ticks.h"

namespace kvmsbx {
namespace {

using State = Process::State;

// Tells the parent of a zombie, or reaps it if the parent does not want to know.
void ReportExit(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Process& parent = *process.parent;
  const SignalAction& action = (*parent.actions)[SIGCHLD];
  const bool ignored = process.exit_signal == SIGCHLD && action.handler == SignalAction::kIgnore;
  if (process.exit_signal != 0 && !ignored) {
    siginfo_t info = ChildSignal(process, process.exit_status);
    info.si_signo = process.exit_signal;
    (void)parent.SendSignal(info);
  }
  if (parent.pid() == 1 || ignored ||
      (process.exit_signal == SIGCHLD && (action.flags & SA_NOCLDWAIT) != 0)) {
    Reap(process);
  }
  parent.changes.NotifyAll();
}

void Reparent(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Process* reaper = process.parent;
  while (reaper->parent != nullptr && !(reaper->is_subreaper && reaper->state < State::kExiting)) {
    reaper = reaper->parent;
  }
  for (Process* child : std::exchange(process.children, {})) {
    child->parent = reaper;
    child->exit_signal = SIGCHLD;
    reaper->children.push_back(child);
    for (Task* task : child->tasks) task->runner().PublishIdentity();
    if (child->parent_death_signal != 0) {
      (void)child->SendSignal(UserSignal(child->parent_death_signal, SI_USER, process.pid(), 0));
    }
    if (child->state == State::kZombie) ReportExit(*child);
  }
}

void FinishProcess(Process& process) {
  std::vector<std::function<void()>> hooks;
  {
    absl::MutexLock lock(&tasks_mutex);
    hooks.swap(process.exit_hooks);
  }
  for (const auto& hook : std::exchange(hooks, {})) hook();

  std::optional<int> for_host;
  {
    absl::MutexLock lock(&tasks_mutex);
    process.timers->Clear();
    JobControlOnExit(process);
    Reparent(process);
    process.state = State::kZombie;
    process.unreported_change.reset();
    for (FlaggedFile* pidfd : process.pidfds) pidfd->SetReadable(true);
    if (process.started_by_host) for_host = process.exit_status;
    ReportExit(process);
  }
  if (for_host) process.kernel().host().ProcessExited(process.pid(), *for_host);
}

}  // namespace

void EndProcess(Process& process, int wait_status) {
  if (process.state >= State::kExiting || process.tasks.empty()) return;
  process.state = State::kExiting;
  process.exit_status = wait_status;
  for (Task* task : process.tasks) task->runner().Interrupt(Runner::kKill);
}

void KillProcess(Task& task, int wait_status) {
  absl::MutexLock lock(&tasks_mutex);
  if (!task.runner().killed()) EndProcess(task.process(), wait_status);
}

void ReleaseVforkParent(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  if (const auto parent = std::exchange(task.state().vfork_parent, nullptr)) parent->Wake();
}

void ExitTask(Task& task, int wait_status) {
  Process& process = task.process();
  vcpu::Placement placement;
  {
    absl::MutexLock lock(&tasks_mutex);
    task.Usage();  // Notes the peak size of the memory that it is about to drop.
    task.state().exited = true;
    placement = task.runner().Place({});
    RetargetSignals(process);
  }
  task.space().RemoveThread(placement);
  ReleaseFutexes(task);
  task.SetResources({});
  ReleaseVforkParent(task);

  bool last = false;
  {
    absl::MutexLock lock(&tasks_mutex);
    task.runner().StopClock();
    process.dead_threads_usage += task.Usage();
    task.kernel().exited_usage += task.Usage();
    if (&task != process.leader.get()) task.kernel().tasks.erase(task.tid());
    last = process.tasks.size() == 1;
    if (last) EndProcess(process, wait_status);
    std::erase(process.tasks, &task);
    CompleteStop(process);
    if (process.exec_survivor != nullptr) process.exec_survivor->Wake();
  }
  if (last) FinishProcess(process);
}

siginfo_t ChildSignal(const Process& child, int wait_status) {
  siginfo_t info =
      UserSignal(SIGCHLD, CLD_EXITED, child.pid(), child.leader->credentials().uid.real);
  info.si_status = WEXITSTATUS(wait_status);
  if (WIFCONTINUED(wait_status)) {
    info.si_code = CLD_CONTINUED;
    info.si_status = SIGCONT;
  } else if (WIFSTOPPED(wait_status)) {
    info.si_code = CLD_STOPPED;
  } else if (WIFSIGNALED(wait_status)) {
    info.si_code = CLD_KILLED;
    info.si_status = WTERMSIG(wait_status);
  }
  const ResourceUsage usage = child.Usage();
  info.si_utime = ToTicks(usage.user_time);
  info.si_stime = ToTicks(usage.system_time);
  return info;
}

void ReportChange(Process& process, int wait_status) {
  process.unreported_change = wait_status;
  Process& parent = *process.parent;
  const SignalAction& action = (*parent.actions)[SIGCHLD];
  if (action.handler != SignalAction::kIgnore && (action.flags & SA_NOCLDSTOP) == 0) {
    (void)parent.SendSignal(ChildSignal(process, wait_status));
  }
  parent.changes.NotifyAll();
}

void Reap(Process& process) {
  const std::shared_ptr<Process> keep = process.shared_from_this();
  process.state = Process::State::kReaped;
  LeaveGroup(process);
  std::erase(process.parent->children, &process);
  process.parent = nullptr;
  process.kernel().tasks.erase(process.pid());
  process.kernel().processes.erase(process.pid());
  process.leader.reset();
}

}  // namespace kvmsbx
