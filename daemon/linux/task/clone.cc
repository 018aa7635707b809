#include "daemon/linux/task/clone.h"

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/task/pidfd.h"
#include "daemon/linux/task/process_group.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

Result<> CheckFlags(uint64_t flags) {
  const auto has = [flags](uint64_t all) { return (flags & all) == all; };
  if (has(CLONE_NEWNS | CLONE_FS) || has(CLONE_NEWUSER | CLONE_FS) ||
      (has(CLONE_THREAD) && !has(CLONE_SIGHAND)) || (has(CLONE_SIGHAND) && !has(CLONE_VM)) ||
      has(CLONE_PIDFD | CLONE_THREAD) || has(CLONE_PIDFD | CLONE_DETACHED) ||
      has(CLONE_SIGHAND | CLONE_CLEAR_SIGHAND)) {
    return Errno{EINVAL};
  }
  if ((flags & kNamespaceFlags) != 0) return Errno{EPERM};
  return {};
}

Result<> CheckLimits(Task& parent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  Kernel& kernel = parent.kernel();
  const Credentials& credentials = parent.credentials();
  const rlim_t limit = parent.process().Limit(RLIMIT_NPROC);
  if (kernel.tasks.size() < limit || credentials.uid.real == 0 ||
      credentials.Can(CAP_SYS_RESOURCE)) {
    return {};
  }
  rlim_t own = 0;
  for (const auto& [tid, task] : kernel.tasks) {
    own += task->credentials().uid.real == credentials.uid.real ? 1 : 0;
  }
  return own < limit ? Result<>() : Errno{EAGAIN};
}

void InheritProcess(Process& from, Process& to, const clone_args& args)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if ((args.flags & CLONE_SIGHAND) != 0) {
    to.actions = from.actions;
  } else {
    *to.actions = *from.actions;
  }
  if ((args.flags & CLONE_CLEAR_SIGHAND) != 0) ResetHandlers(*to.actions);
  to.exit_signal =
      (args.flags & CLONE_PARENT) != 0 ? from.exit_signal : static_cast<int>(args.exit_signal);
  to.dumpable = from.dumpable;
  to.oom_score_adjustment = from.oom_score_adjustment;
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    to.SetLimit(resource, from.GetLimit(resource));
  }
  JoinGroup(to, from.group);
  to.has_terminal = from.has_terminal;
}

void InheritThread(Task& parent, Task& child, const clone_args& args) {
  vcpu::Registers& registers = child.runner().registers();
  registers = parent.runner().registers();
  registers.rax = 0;
  if (args.stack != 0) registers.rsp = args.stack;
  if ((args.flags & CLONE_SETTLS) != 0) registers.fs_base = args.tls;
  child.runner().InheritFpu(parent.runner());

  ThreadState& state = child.state();
  state.default_timer_slack = state.timer_slack = parent.state().timer_slack;
  if ((args.flags & (CLONE_VM | CLONE_VFORK)) != CLONE_VM) {
    state.alternate_stack = parent.state().alternate_stack;
  }
  if ((args.flags & CLONE_CHILD_CLEARTID) != 0) {
    state.clear_child_tid = GuestPtr<uint32_t>(args.child_tid);
  }
}

Result<> Publish(Task& parent, Task& child, const clone_args& args,
                 const vcpu::Placement& placement) {
  absl::MutexLock lock(&tasks_mutex);
  // A parent that has been told to exit must not leave a child that has not.
  if (parent.runner().killed()) return Errno::kRestartAlways;
  child.name = parent.name;
  child.no_new_privileges = parent.no_new_privileges;
  InheritTuning(parent, child);
  child.runner().Place(placement);
  placement.slot->blocked_signals = parent.blocked_signals();
  Process& process = parent.process();
  if ((args.flags & CLONE_THREAD) != 0) {
    TRY(LaunchTask(child, nullptr));
  } else {
    TRY(LaunchTask(child, (args.flags & CLONE_PARENT) != 0 ? process.parent : &process));
    InheritProcess(process, child.process(), args);
  }
  if ((args.flags & CLONE_VFORK) != 0) child.state().vfork_parent = parent.shared_from_this();
  return {};
}

void AwaitVforkChild(Task& parent, Task& child) {
  do {
    absl::MutexLock lock(&tasks_mutex);
    if (!child.state().vfork_parent) return;
  } while (parent.runner().SleepUnlessKilled());
}

}  // namespace

pid_t NewPid(Kernel& kernel) {
  pid_t& pid = kernel.last_pid;
  do {
    pid = pid + 1 < Kernel::kMaxPid ? pid + 1 : 2;
  } while (kernel.tasks.contains(pid) || kernel.groups.contains(pid));
  return pid;
}

Result<> LaunchTask(Task& task, Process* parent) {
  Kernel& kernel = task.kernel();
  if (kernel.tasks.size() >= kernel.max_tasks) {
    kernel.host().LimitReached(Host::Limit::kTasks);
    return Errno{EAGAIN};
  }
  TRY(task.runner().Start());
  Process& process = task.process();
  kernel.tasks[task.tid()] = &task;
  process.tasks.push_back(&task);
  if (parent != nullptr) {
    kernel.processes[process.pid()] = process.shared_from_this();
    process.leader = task.shared_from_this();
    process.parent = parent;
    parent->children.push_back(&process);
  }
  task.runner().PublishIdentity();
  // There may be signals for it already, or a stop under way.
  if (process.signals.pending() != 0 || process.state != Process::State::kRunning) {
    task.runner().Interrupt(Runner::kSignal);
  }
  return {};
}

Result<pid_t> CloneTask(Task& parent, const clone_args& args) {
  TRY(CheckFlags(args.flags));
  const auto has = [&args](uint64_t flag) { return (args.flags & flag) != 0; };
  if (has(CLONE_SETTLS) && args.tls >= vcpu::kCanonicalTop) return Errno{EPERM};
  if (has(CLONE_VFORK)) TRY(parent.RequireOwnThread());
  pid_t tid = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    TRY(CheckLimits(parent));
    tid = NewPid(parent.kernel());
  }
  auto process = has(CLONE_THREAD) ? parent.process().shared_from_this()
                                   : std::make_shared<Process>(parent.kernel(), tid);
  const auto child = std::make_shared<Task>(process, tid, parent.shared_credentials());
  const TaskResources& own = parent.resources();
  std::shared_ptr<AddressSpace> space = has(CLONE_VM) ? own.space : TRY(own.space->Fork());
  child->SetResources({.space = space,
                       .files = has(CLONE_FILES) ? own.files : own.files->Clone(),
                       .fs = has(CLONE_FS) ? own.fs : own.fs->Clone()});
  InheritThread(parent, *child, args);

  std::optional<FdTable::Reservation> pidfd_number;
  std::shared_ptr<File> pidfd;
  if (has(CLONE_PIDFD)) {
    pidfd_number.emplace(TRY(parent.files().Reserve(parent)));
    pidfd = TRY(PidFile::Create(process, 0));
    TRY(parent.memory().Write(GuestPtr<int>(args.pidfd), pidfd_number->fd()));
  }
  if (has(CLONE_PARENT_SETTID)) (void)parent.memory().Write(GuestPtr<pid_t>(args.parent_tid), tid);
  if (has(CLONE_CHILD_SETTID)) (void)space->Write(GuestPtr<pid_t>(args.child_tid), tid);

  const vcpu::Placement placement = TRY(space->AddThread());
  if (const Result<> published = Publish(parent, *child, args, placement); !published.ok()) {
    space->RemoveThread(placement);
    return published.error();
  }
  space.reset();
  if (pidfd) pidfd_number->Install(std::move(pidfd), /*close_on_exec=*/true);
  if (has(CLONE_VFORK)) AwaitVforkChild(parent, *child);
  return tid;
}

}  // namespace kvmsbx
