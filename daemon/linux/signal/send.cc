#include "daemon/linux/signal/send.h"

#include <sys/wait.h>

#include "daemon/linux/signal/signalfd.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

using State = Process::State;

constexpr SignalSet kStopSignals =
    SignalBit(SIGSTOP) | SignalBit(SIGTSTP) | SignalBit(SIGTTIN) | SignalBit(SIGTTOU);
constexpr SignalSet kIgnoredByDefault =
    SignalBit(SIGCHLD) | SignalBit(SIGCONT) | SignalBit(SIGURG) | SignalBit(SIGWINCH);
constexpr int kContinuedStatus = 0xffff;

void Continue(Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  DiscardSignals(process, kStopSignals);
  if (process.state != State::kStopping && process.state != State::kStopped) return;
  process.state = State::kRunning;
  process.stopped_tasks = 0;
  for (Task* task : process.tasks) {
    task->state().stopped = false;
    task->Wake();
  }
  ReportChange(process, kContinuedStatus);
}

// Gets the task to take the signal, if it can.
bool Offer(Task& task, int signal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  vcpu::Slot* slot = task.runner().slot();
  if (slot == nullptr) return false;
  const SignalSet bit = SignalBit(signal);
  slot->pending_signals |= bit;
  if ((task.state().awaited_signals & bit) != 0) {
    task.Wake();
    return true;
  }
  if ((task.blocked_signals() & bit) != 0) return false;
  Process& process = task.process();
  // A fatal signal also ends waits that no handler could interrupt.
  if ((*process.actions)[static_cast<size_t>(signal)].handler == SignalAction::kDefault &&
      DefaultActionOf(signal) == DefaultAction::kTerminate && process.state == State::kRunning) {
    EndProcess(process, signal);
  } else {
    task.runner().Interrupt(Runner::kSignal);
  }
  return true;
}

void OfferToAny(Process& process, int signal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  for (Task* task : process.tasks) {
    if (Offer(*task, signal)) return;
  }
}

// `target` is null for the whole process.
Result<> Send(Process& process, Task* target, const siginfo_t& info)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  const int signal = info.si_signo;
  if (process.tasks.empty() || process.state >= State::kExiting) return {};
  if (signal == SIGKILL) {
    EndProcess(process, signal);
    return {};
  }
  if (signal == SIGCONT) Continue(process);
  if (DefaultActionOf(signal) == DefaultAction::kStop) DiscardSignals(process, SignalBit(SIGCONT));
  // A blocked signal is kept, since its action may change before it is unblocked.
  const Task& first = target != nullptr ? *target : *process.tasks.front();
  if (IsIgnored((*process.actions)[static_cast<size_t>(signal)], signal) &&
      (first.blocked_signals() & SignalBit(signal)) == 0) {
    return {};
  }

  SignalQueue& queue = target != nullptr ? target->signals : process.signals;
  if (signal >= kFirstRealtimeSignal &&
      queue.size() >= std::min<rlim_t>(process.Limit(RLIMIT_SIGPENDING), SignalQueue::kMaxSize)) {
    if (info.si_code != SI_USER) return Errno{EAGAIN};
    if ((queue.pending() & SignalBit(signal)) != 0) return {};
  }
  queue.Push(info);
  SignalFile::NoteArrival(process, signal);
  if (target != nullptr) {
    Offer(*target, signal);
  } else {
    OfferToAny(process, signal);
  }
  return {};
}

}  // namespace

DefaultAction DefaultActionOf(int signal) {
  if ((SignalBit(signal) & kIgnoredByDefault) != 0) return DefaultAction::kIgnore;
  return (SignalBit(signal) & kStopSignals) != 0 ? DefaultAction::kStop : DefaultAction::kTerminate;
}

bool IsIgnored(const SignalAction& action, int signal) {
  return action.handler == SignalAction::kIgnore ||
         (action.handler == SignalAction::kDefault &&
          DefaultActionOf(signal) == DefaultAction::kIgnore);
}

Result<> Process::SendSignal(const siginfo_t& info) { return Send(*this, nullptr, info); }

Result<> Task::SendSignal(const siginfo_t& info) { return Send(process(), this, info); }

void Task::Raise(int signal) {
  absl::MutexLock lock(&tasks_mutex);
  (void)SendSignal(UserSignal(signal, SI_USER, pid(), credentials().uid.real));
}

SignalSet Task::blocked_signals() const {
  const vcpu::Slot* slot = runner().slot();
  return slot == nullptr ? 0 : slot->blocked_signals & ~kUnblockable;
}

void RetargetSignals(Process& process) {
  for (SignalSet left = process.signals.pending(); left != 0; left &= left - 1) {
    OfferToAny(process, __builtin_ctzll(left) + 1);
  }
}

void DiscardSignals(Process& process, SignalSet signals) {
  process.signals.Discard(signals);
  for (Task* task : process.tasks) task->signals.Discard(signals);
}

void BeginStop(Process& process, int signal) {
  if (process.state != State::kRunning) return;
  process.state = State::kStopping;
  process.stop_signal = signal;
  for (Task* task : process.tasks) task->runner().Interrupt(Runner::kSignal);
}

void CompleteStop(Process& process) {
  if (process.state != State::kStopping || process.stopped_tasks < process.tasks.size()) return;
  process.state = State::kStopped;
  ReportChange(process, W_STOPCODE(process.stop_signal));
}

}  // namespace kvmsbx
