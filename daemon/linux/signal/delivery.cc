#include "daemon/linux/signal/delivery.h"

#include "daemon/linux/signal/frame.h"
#include "daemon/linux/signal/send.h"
#include "daemon/linux/signal/signalfd.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"
#include "daemon/linux/time/process_timers.h"

namespace kvmsbx {
namespace {

using State = Process::State;

struct Handling {
  siginfo_t info;
  SignalAction action;
};

bool MustStop(const Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  return process.state == State::kStopping || process.state == State::kStopped;
}

SignalSet Pending(const Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  return task.signals.pending() | task.process().signals.pending();
}

std::optional<siginfo_t> Dequeue(Task& task, SignalSet wanted)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  std::optional<siginfo_t> info = task.signals.Pop(wanted);
  if (!info) info = task.process().signals.Pop(wanted);
  if (!info) return info;
  SignalFile::NoteDeparture(task.process(), info->si_signo);
  if (info->si_code == SI_TIMER) task.process().timers->NoteDelivery(*info);
  return info;
}

// The task has nothing to deliver now. What it blocks may suit another thread.
void Settle(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  task.runner().Acknowledge(Runner::kSignal);
  task.runner().slot()->pending_signals = Pending(task);
  RetargetSignals(task.process());
}

void StayStopped(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  task.state().stopped = true;
  ++task.process().stopped_tasks;
  CompleteStop(task.process());
  for (bool alive = true; alive && task.state().stopped;) {
    tasks_mutex.Unlock();
    alive = task.runner().SleepUnlessKilled();
    tasks_mutex.Lock();
  }
  if (std::exchange(task.state().stopped, false)) --task.process().stopped_tasks;
}

// Takes default actions until it comes to a signal with a handler.
std::optional<Handling> NextHandled(Task& task) {
  Process& process = task.process();
  absl::MutexLock lock(&tasks_mutex);
  while (!task.runner().killed()) {
    if (MustStop(process)) {
      if (task.runner().on_mailbox()) return std::nullopt;
      StayStopped(task);
      continue;
    }
    const std::optional<siginfo_t> info = Dequeue(task, ~task.blocked_signals());
    if (!info) break;
    const int signal = info->si_signo;
    SignalAction& action = (*process.actions)[static_cast<size_t>(signal)];
    if (IsIgnored(action, signal)) continue;
    if (action.handler != SignalAction::kDefault) {
      const Handling handling = {*info, action};
      if ((action.flags & SA_RESETHAND) != 0) action.handler = SignalAction::kDefault;
      return handling;
    }
    if (DefaultActionOf(signal) == DefaultAction::kTerminate) {
      EndProcess(process, signal);
    } else if (signal == SIGSTOP || !process.group->IsOrphaned()) {
      BeginStop(process, signal);
    }
  }
  Settle(task);
  return std::nullopt;
}

}  // namespace

void DeliverSignals(Task& task) {
  for (;;) {
    const std::optional<Handling> next = NextHandled(task);
    if (!next && !task.state().saved_mask) return;
    if (!next) {
      RestoreSavedMask(task);
      continue;
    }
    const auto& [info, action] = *next;
    task.runner().EndInterruptedCall((action.flags & SA_RESTART) != 0);
    const SignalSet mask = task.blocked_signals();
    if (PushSignalFrame(task, info, action, task.state().saved_mask.value_or(mask)).ok()) {
      task.state().saved_mask.reset();
      const SignalSet own = (action.flags & SA_NODEFER) != 0 ? 0 : SignalBit(info.si_signo);
      task.runner().slot()->blocked_signals = (mask | action.mask | own) & ~kUnblockable;
    } else if (info.si_signo == SIGSEGV) {
      KillProcess(task, SIGSEGV);
    } else {
      ForceSignal(task, KernelSignal(SIGSEGV));
    }
  }
}

bool HasSignalToDeliver(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  if (MustStop(task.process()) || (Pending(task) & ~task.blocked_signals()) != 0) return true;
  Settle(task);
  return false;
}

void ForceSignal(Task& task, const siginfo_t& info) {
  absl::MutexLock lock(&tasks_mutex);
  if ((task.blocked_signals() & SignalBit(info.si_signo)) != 0 ||
      (*task.process().actions)[static_cast<size_t>(info.si_signo)].handler ==
          SignalAction::kIgnore) {
    EndProcess(task.process(), info.si_signo);
  } else {
    (void)task.SendSignal(info);
  }
}

void SetSignalMask(Task& task, SignalSet mask) {
  vcpu::Slot& slot = *task.runner().slot();
  slot.blocked_signals = mask & ~kUnblockable;
  if ((slot.pending_signals & ~mask) == 0) return;
  absl::MutexLock lock(&tasks_mutex);
  task.runner().Interrupt(Runner::kSignal);
}

void RestoreSavedMask(Task& task) {
  if (const auto saved = std::exchange(task.state().saved_mask, std::nullopt)) {
    SetSignalMask(task, *saved);
  }
}

Result<> Task::UseTemporaryMask(GuestPtr<SignalSet> mask, size_t size) {
  if (!mask) return {};
  if (size != sizeof(SignalSet)) return Errno{EINVAL};
  const SignalSet temporary = TRY(memory().Read(mask));
  state().saved_mask = blocked_signals();
  SetSignalMask(*this, temporary);
  return {};
}

Result<siginfo_t> AwaitSignal(Task& task, SignalSet wanted, Deadline deadline) {
  wanted &= ~kUnblockable;
  absl::MutexLock lock(&tasks_mutex);
  for (Result<> slept;;) {
    if (std::optional<siginfo_t> info = Dequeue(task, wanted)) {
      RetargetSignals(task.process());
      return *info;
    }
    TRY(slept);
    task.state().awaited_signals = wanted;
    tasks_mutex.Unlock();
    slept = task.Block(deadline);
    tasks_mutex.Lock();
    task.state().awaited_signals = 0;
  }
}

void ResetHandlers(SignalActions& actions) {
  for (SignalAction& action : actions) {
    action = {.handler = action.handler == SignalAction::kIgnore ? SignalAction::kIgnore
                                                                 : SignalAction::kDefault};
  }
}

}  // namespace kvmsbx
