#include "daemon/linux/dev/terminal.h"

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/process_group.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

Terminal* Terminal::Of(const Process& process) {
  if (!process.has_terminal) return nullptr;
  return static_cast<Terminal*>(process.group->session->terminal.get());
}

bool Terminal::IsBackgroundLocked(const Task& task) const {
  return Of(task.process()) == this && task.process().group->id != session_->foreground;
}

bool Terminal::IsBackground(const Task& task) const {
  absl::MutexLock lock(&tasks_mutex);
  return IsBackgroundLocked(task);
}

Result<> Terminal::CheckForeground(Task& task, int signal) const {
  absl::MutexLock lock(&tasks_mutex);
  if (!IsBackgroundLocked(task)) return {};
  Process& process = task.process();
  if ((task.blocked_signals() & SignalBit(signal)) ||
      (*process.actions)[signal].handler == SignalAction::kIgnore) {
    return signal == SIGTTIN ? Errno{EIO} : Result<>();
  }
  if (process.group->IsOrphaned()) return Errno{EIO};
  TRY(task.RequireOwnThread());
  process.group->SendSignal(KernelSignal(signal));
  return Errno::kRestartSys;
}

void Terminal::SignalLocked(int signal) const {
  if (session_ == nullptr) return;
  if (ProcessGroup* group = ForegroundGroup(*kernel_, *session_)) {
    group->SendSignal(KernelSignal(signal));
  }
}

void Terminal::SignalForeground(int signal) const {
  absl::MutexLock lock(&tasks_mutex);
  SignalLocked(signal);
}

void Terminal::Detach() {
  const std::shared_ptr<Session> session = session_;
  session->foreground = 0;
  DetachTerminal(*kernel_, *session);
}

void Terminal::HangUp() {
  absl::MutexLock lock(&tasks_mutex);
  hung_up_ = true;
  const std::shared_ptr<Session> session = session_;
  if (session == nullptr) return;
  // The session remembers its foreground group, which is hung up when the leader exits.
  DetachTerminal(*kernel_, *session);
  if (Process* leader = kernel_->FindProcess(session->id)) {
    (void)leader->SendSignal(KernelSignal(SIGHUP));
    (void)leader->SendSignal(KernelSignal(SIGCONT));
  }
}

Result<> Terminal::Acquire(Task& task, bool steal) {
  absl::MutexLock lock(&tasks_mutex);
  Process& process = task.process();
  const std::shared_ptr<Session>& session = process.group->session;
  if (hung_up_) return Errno{EIO};
  if (session->id != process.pid()) return Errno{EPERM};
  if (session == session_) return {};
  if (session->terminal != nullptr) return Errno{EPERM};
  if (session_ != nullptr) {
    if (!steal || !task.credentials().Can(CAP_SYS_ADMIN)) return Errno{EPERM};
    Detach();
  }
  kernel_ = &task.kernel();
  session_ = session;
  session->terminal = shared_from_this();
  session->foreground = process.group->id;
  process.has_terminal = true;
  return {};
}

Result<> Terminal::Release(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  if (Of(task.process()) != this) return Errno{ENOTTY};
  task.process().has_terminal = false;
  if (session_->id == task.pid()) {
    SignalLocked(SIGHUP);
    SignalLocked(SIGCONT);
    Detach();
  }
  return {};
}

Result<pid_t> Terminal::GetForeground(const Task& task, bool from_master) const {
  absl::MutexLock lock(&tasks_mutex);
  if (!from_master && Of(task.process()) != this) return Errno{ENOTTY};
  return session_ != nullptr ? session_->foreground : 0;
}

Result<pid_t> Terminal::GetSession(const Task& task, bool from_master) const {
  absl::MutexLock lock(&tasks_mutex);
  if (session_ == nullptr || (!from_master && Of(task.process()) != this)) return Errno{ENOTTY};
  return session_->id;
}

Result<> Terminal::SetForeground(Task& task, pid_t group_id) {
  if (group_id < 0) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  if (Of(task.process()) != this) return Errno{ENOTTY};
  const ProcessGroup* group = kernel_->FindGroup(group_id);
  if (group == nullptr) {
    // Linux also takes the id of a process that has yet to make its group.
    const Process* process = kernel_->FindProcess(group_id);
    if (process == nullptr) return Errno{ESRCH};
    group = process->group.get();
  }
  if (group->session != session_) return Errno{EPERM};
  session_->foreground = group_id;
  return {};
}

}  // namespace kvmsbx
