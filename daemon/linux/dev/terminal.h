// The job control of one terminal: its session, its foreground group and the signals between them.
#pragma once

#include <sys/types.h>

#include <memory>

#include "daemon/linux/task/process.h"

namespace kvmsbx {

class Terminal final : public ControllingTerminal, public std::enable_shared_from_this<Terminal> {
 public:
  explicit Terminal(dev_t device) : device_(device) {}

  // The controlling terminal of a process, or null.
  static Terminal* Of(const Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  dev_t device() const { return device_; }
  void SessionEnded() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) { session_ = nullptr; }

  // All that follow take tasks_mutex.

  // Whether this is the task's controlling terminal and another group has the foreground.
  bool IsBackground(const Task& task) const;
  // Lets the task read (SIGTTIN) or change (SIGTTOU) the terminal, or else stops its group with
  // that signal and has the call made again afterwards.
  Result<> CheckForeground(Task& task, int signal) const;
  void SignalForeground(int signal) const;
  void HangUp();

  // TIOCSCTTY. With `steal`, a privileged task takes it from another session.
  Result<> Acquire(Task& task, bool steal);
  // TIOCNOTTY.
  Result<> Release(Task& task);
  // The master's side may ask about a terminal that is not its own.
  Result<pid_t> GetForeground(const Task& task, bool from_master) const;
  Result<pid_t> GetSession(const Task& task, bool from_master) const;
  Result<> SetForeground(Task& task, pid_t group_id);

 private:
  bool IsBackgroundLocked(const Task& task) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void SignalLocked(int signal) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void Detach() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  const dev_t device_;
  std::shared_ptr<Session> session_ ABSL_GUARDED_BY(tasks_mutex);
  Kernel* kernel_ ABSL_GUARDED_BY(tasks_mutex) = nullptr;  // Set with the first session.
  bool hung_up_ ABSL_GUARDED_BY(tasks_mutex) = false;
};

}  // namespace kvmsbx
