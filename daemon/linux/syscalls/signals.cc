#include <sys/signalfd.h>

#include <cstring>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/signal/frame.h"
#include "daemon/linux/signal/send.h"
#include "daemon/linux/signal/signalfd.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/pidfd.h"
#include "daemon/linux/task/runner.h"

namespace kvmsbx {
namespace {

// With SA_RESTORER and SA_EXPOSE_TAGBITS. Programs detect support by which flags are kept.
constexpr uint64_t kKnownActionFlags = SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK |
                                       SA_RESTART | SA_NODEFER | SA_RESETHAND | 0x0400'0800;
// The part of siginfo_t that the kernel keeps.
constexpr size_t kKernelInfoSize = 48;

Result<> CheckSetSize(size_t size) {
  return size == sizeof(SignalSet) ? Result<>() : Errno{EINVAL};
}

Result<> Sigaction(Task& task, int signal, GuestPtr<SignalAction> wanted,
                   GuestPtr<SignalAction> old_out, size_t set_size) {
  TRY(CheckSetSize(set_size));
  SignalAction action = wanted ? TRY(task.memory().Read(wanted)) : SignalAction();
  if (signal < 1 || signal > kMaxSignal || (wanted && (SignalBit(signal) & kUnblockable) != 0)) {
    return Errno{EINVAL};
  }
  action.flags &= kKnownActionFlags;
  action.mask &= ~kUnblockable;
  SignalAction old;
  {
    absl::MutexLock lock(&tasks_mutex);
    SignalAction& current = (*task.process().actions)[static_cast<size_t>(signal)];
    old = current;
    if (wanted) current = action;
    if (wanted && IsIgnored(action, signal)) DiscardSignals(task.process(), SignalBit(signal));
  }
  return task.memory().WriteIfWanted(old_out, old);
}

Result<> Sigprocmask(Task& task, int how, GuestPtr<SignalSet> wanted, GuestPtr<SignalSet> old_out,
                     size_t set_size) {
  TRY(CheckSetSize(set_size));
  const SignalSet old = task.blocked_signals();
  if (wanted) {
    const SignalSet set = TRY(task.memory().Read(wanted));
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return Errno{EINVAL};
    SetSignalMask(task, how == SIG_BLOCK ? old | set : how == SIG_UNBLOCK ? old & ~set : set);
  }
  return task.memory().WriteIfWanted(old_out, old);
}

Result<> Sigpending(Task& task, GuestAddr out, size_t set_size) {
  if (set_size > sizeof(SignalSet)) return Errno{EINVAL};
  SignalSet pending = task.blocked_signals();
  {
    absl::MutexLock lock(&tasks_mutex);
    pending &= task.signals.pending() | task.process().signals.pending();
  }
  return task.memory().WriteBytes(out, &pending, set_size);
}

Result<> Pause(Task& task) {
  for (;;) {
    if (const Result<> slept = task.Block(); !slept.ok()) return NotRestartable(slept.error());
  }
}

Result<> Sigsuspend(Task& task, GuestPtr<SignalSet> mask, size_t set_size) {
  TRY(CheckSetSize(set_size));
  if (!mask) return Errno{EFAULT};
  TRY(task.UseTemporaryMask(mask, set_size));
  return Pause(task);
}

Result<int> Sigtimedwait(Task& task, GuestPtr<SignalSet> set, GuestPtr<siginfo_t> info_out,
                         GuestPtr<timespec> timeout, size_t set_size) {
  TRY(CheckSetSize(set_size));
  const SignalSet wanted = TRY(task.memory().Read(set));
  const Nanos limit = timeout ? TRY(ToNanos(TRY(task.memory().Read(timeout)))) : kForever;
  const Result<siginfo_t> info = AwaitSignal(task, wanted, task.DeadlineAfter(limit));
  if (!info.ok()) return info.Is(ETIMEDOUT) ? Errno{EAGAIN} : NotRestartable(info.error());
  TRY(task.memory().WriteIfWanted(info_out, *info));
  return info->si_signo;
}

Result<uint64_t> Sigreturn(Task& task) {
  if (!PopSignalFrame(task).ok()) ForceSignal(task, KernelSignal(SIGSEGV));
  return task.runner().registers().rax;
}

Result<> Sigaltstack(Task& task, GuestPtr<AlternateStack> wanted,
                     GuestPtr<AlternateStack> old_out) {
  const AlternateStack old = CurrentAlternateStack(task);
  if (wanted) TRY(SetAlternateStack(task, TRY(task.memory().Read(wanted))));
  return task.memory().WriteIfWanted(old_out, old);
}

// `thread` is null for the whole process.
Result<> SendChecked(Task& sender, Process& process, Task* thread, const siginfo_t& info)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (info.si_signo < 0 || info.si_signo > kMaxSignal) return Errno{EINVAL};
  const Credentials& own = sender.credentials();
  const Task* owner = thread != nullptr ? thread : process.leader.get();
  const Credentials::Ids other = owner != nullptr ? owner->credentials().uid : Credentials::Ids();
  const bool same_user = own.uid.real == other.real || own.uid.real == other.saved ||
                         own.uid.effective == other.real || own.uid.effective == other.saved;
  if (&process != &sender.process() && !same_user && !own.Can(CAP_KILL) &&
      !(info.si_signo == SIGCONT && process.group->session == sender.process().group->session)) {
    return Errno{EPERM};
  }
  if (info.si_signo == 0) return {};
  return thread != nullptr ? thread->SendSignal(info) : process.SendSignal(info);
}

Result<> SendToProcess(Task& sender, pid_t pid, const siginfo_t& info) {
  absl::MutexLock lock(&tasks_mutex);
  const Task* thread = sender.kernel().FindTask(pid);
  Process* process = thread != nullptr ? &thread->process() : sender.kernel().FindProcess(pid);
  return process == nullptr ? Errno{ESRCH} : SendChecked(sender, *process, nullptr, info);
}

// A `pid` of zero matches any process.
Result<> SendToThread(Task& sender, pid_t pid, pid_t tid, const siginfo_t& info) {
  if (tid <= 0) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  Task* thread = sender.kernel().FindTask(tid);
  if (thread == nullptr || (pid != 0 && thread->pid() != pid)) return Errno{ESRCH};
  return SendChecked(sender, thread->process(), thread, info);
}

siginfo_t FromTask(const Task& task, int signal, int code) {
  return UserSignal(signal, code, task.pid(), task.credentials().uid.real);
}

// Only to itself may a task send what looks like the kernel's or kill's work.
Result<siginfo_t> ReadInfo(Task& task, int signal, GuestPtr<siginfo_t> from, bool to_self) {
  siginfo_t info = KernelSignal(signal);
  TRY(task.memory().ReadBytes(from.address(), &info, kKernelInfoSize));
  if ((info.si_code >= 0 || info.si_code == SI_TKILL) && !to_self) return Errno{EPERM};
  info.si_signo = signal;
  return info;
}

Result<> Kill(Task& task, pid_t pid, int signal) {
  const siginfo_t info = FromTask(task, signal, SI_USER);
  if (pid > 0) return SendToProcess(task, pid, info);
  absl::MutexLock lock(&tasks_mutex);
  std::vector<Process*> targets;
  if (pid == -1) {
    for (const auto& [id, process] : task.kernel().processes) {
      if (id != 1 && id != task.pid()) targets.push_back(process.get());
    }
  } else if (pid == 0) {
    targets = task.process().group->members;
  } else if (const ProcessGroup* group =
                 pid > INT32_MIN ? task.kernel().FindGroup(-pid) : nullptr) {
    targets = group->members;
  }
  Result<> outcome = Errno{ESRCH};
  for (Process* target : targets) {
    const Result<> sent = SendChecked(task, *target, nullptr, info);
    if (!outcome.ok()) outcome = pid == -1 && sent.Is(EPERM) ? Result<>() : sent;
  }
  return outcome;
}

Result<> Tkill(Task& task, pid_t tid, int signal) {
  return SendToThread(task, 0, tid, FromTask(task, signal, SI_TKILL));
}

Result<> Tgkill(Task& task, pid_t pid, pid_t tid, int signal) {
  return pid <= 0 ? Errno{EINVAL} : SendToThread(task, pid, tid, FromTask(task, signal, SI_TKILL));
}

Result<> Sigqueueinfo(Task& task, pid_t pid, int signal, GuestPtr<siginfo_t> info) {
  return SendToProcess(task, pid, TRY(ReadInfo(task, signal, info, pid == task.tid())));
}

Result<> Tgsigqueueinfo(Task& task, pid_t pid, pid_t tid, int signal, GuestPtr<siginfo_t> info) {
  if (pid <= 0 || tid <= 0) return Errno{EINVAL};
  return SendToThread(task, pid, tid, TRY(ReadInfo(task, signal, info, tid == task.tid())));
}

// A pidfd or a /proc/PID directory.
Result<std::shared_ptr<Process>> ProcessOfFd(Task& task, int fd) {
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  if (auto* pidfd = dynamic_cast<PidFile*>(file.get())) return pidfd->process().shared_from_this();
  const pid_t pid = TRY(PidOfDirectory(task, *file));
  absl::MutexLock lock(&tasks_mutex);
  Process* process = task.kernel().FindProcess(pid);
  if (process == nullptr) return Errno{ESRCH};
  return process->shared_from_this();
}

Result<> PidfdSendSignal(Task& task, int fd, int signal, GuestPtr<siginfo_t> given,
                         unsigned flags) {
  if (flags != 0) return Errno{EINVAL};
  const std::shared_ptr<Process> target = TRY(ProcessOfFd(task, fd));
  Process& process = *target;
  if (given && TRY(task.memory().Read(given.As<int>())) != signal) return Errno{EINVAL};
  const siginfo_t info = given ? TRY(ReadInfo(task, signal, given, process.pid() == task.tid()))
                               : FromTask(task, signal, SI_USER);
  absl::MutexLock lock(&tasks_mutex);
  if (process.state == Process::State::kReaped || !process.group) return Errno{ESRCH};
  return SendChecked(task, process, nullptr, info);
}

Result<int> Signalfd4(Task& task, int fd, GuestPtr<SignalSet> set, size_t set_size, int flags) {
  TRY(CheckSetSize(set_size));
  const SignalSet mask = TRY(task.memory().Read(set));
  if ((flags & ~(SFD_CLOEXEC | SFD_NONBLOCK)) != 0) return Errno{EINVAL};
  const std::shared_ptr<SignalFile> file =
      fd == -1 ? std::make_shared<SignalFile>(flags & SFD_NONBLOCK, TRY(FlaggedFile::NewFlag()))
               : TRY(task.files().GetAs<SignalFile>(fd, EINVAL));
  file->SetMask(task, mask);
  return fd == -1 ? task.files().Add(task, file, (flags & SFD_CLOEXEC) != 0) : fd;
}

Result<int> Signalfd(Task& task, int fd, GuestPtr<SignalSet> set, size_t set_size) {
  return Signalfd4(task, fd, set, set_size, 0);
}

// The dispatcher restarts calls by itself, so there is never one to resume.
Result<> RestartSyscall(Task& /*task*/) { return Errno{EINTR}; }

constexpr char kSharedReadiness[] = "processes that share one by fork also share its readiness";

const SyscallFamily kFamily("Signals", {
                                           SYSCALL(rt_sigaction, Sigaction),
                                           SYSCALL(rt_sigprocmask, Sigprocmask),
                                           SYSCALL(rt_sigpending, Sigpending),
                                           SYSCALL(rt_sigsuspend, Sigsuspend).OwnThread(),
                                           SYSCALL(rt_sigtimedwait, Sigtimedwait),
                                           SYSCALL(rt_sigreturn, Sigreturn).UsesRegisters(),
                                           SYSCALL(rt_sigqueueinfo, Sigqueueinfo),
                                           SYSCALL(rt_tgsigqueueinfo, Tgsigqueueinfo),
                                           SYSCALL(sigaltstack, Sigaltstack),
                                           SYSCALL(pause, Pause).OwnThread(),
                                           SYSCALL(kill, Kill),
                                           SYSCALL(tkill, Tkill),
                                           SYSCALL(tgkill, Tgkill),
                                           SYSCALL(pidfd_send_signal, PidfdSendSignal),
                                           SYSCALL(signalfd, Signalfd).Partial(kSharedReadiness),
                                           SYSCALL(signalfd4, Signalfd4).Partial(kSharedReadiness),
                                           SYSCALL(restart_syscall, RestartSyscall),
                                       });

}  // namespace
}  // namespace kvmsbx
