// A guest process, and the groups and sessions that hold it.
#pragma once

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "daemon/linux/signal/signal_set.h"
#include "daemon/linux/task/credentials.h"
#include "daemon/linux/task/tasks_mutex.h"
#include "daemon/linux/task/wait_queue.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

class FlaggedFile;
class Kernel;
class Process;
class ProcessTimers;
class Task;

// What a session needs of its terminal.
class ControllingTerminal {
 public:
  virtual ~ControllingTerminal() = default;
  // The session's leader has exited; the foreground group has had its SIGHUP.
  virtual void SessionEnded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) = 0;
};

struct Session {
  explicit Session(pid_t id) : id(id) {}

  const pid_t id;
  std::shared_ptr<ControllingTerminal> terminal ABSL_GUARDED_BY(tasks_mutex);
  pid_t foreground ABSL_GUARDED_BY(tasks_mutex) = 0;
};

struct ProcessGroup {
  ProcessGroup(pid_t id, std::shared_ptr<Session> session) : id(id), session(std::move(session)) {}

  void SendSignal(const siginfo_t& info) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // No member has a parent elsewhere in the session, so no shell could continue it.
  bool IsOrphaned() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  const pid_t id;
  const std::shared_ptr<Session> session;
  std::vector<Process*> members ABSL_GUARDED_BY(tasks_mutex);
};

struct ResourceUsage {
  Nanos user_time = 0;
  Nanos system_time = 0;
  uint64_t peak_resident_bytes = 0;
  uint64_t page_faults = 0;
  uint64_t sleeps = 0;

  ResourceUsage& operator+=(const ResourceUsage& other);
  rusage ToRusage() const;
};

using SignalActions = std::array<SignalAction, kMaxSignal + 1>;

// Process 1 is the sandbox's init. It has no task and no parent, and it reaps orphans.
class Process : public std::enable_shared_from_this<Process> {
 public:
  enum class State { kRunning, kStopping, kStopped, kExiting, kZombie, kReaped };

  Process(Kernel& kernel, pid_t pid);
  ~Process();

  Kernel& kernel() const { return kernel_; }
  pid_t pid() const { return pid_; }
  // CLOCK_BOOTTIME at its creation.
  Nanos start_time() const { return start_time_; }

  // The soft limit; needs no lock.
  rlim_t Limit(int resource) const { return soft_limits_[static_cast<size_t>(resource)]; }
  rlimit GetLimit(int resource) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void SetLimit(int resource, rlimit limit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  // Queues a signal for whichever thread can take it. It checks no permission.
  Result<> SendSignal(const siginfo_t& info) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // Of its threads, live and dead.
  ResourceUsage Usage() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  State state ABSL_GUARDED_BY(tasks_mutex) = State::kRunning;
  Process* parent ABSL_GUARDED_BY(tasks_mutex) = nullptr;
  std::vector<Process*> children ABSL_GUARDED_BY(tasks_mutex);
  std::shared_ptr<ProcessGroup> group ABSL_GUARDED_BY(tasks_mutex);
  // Whether the session's terminal, if there is one, is this process's too.
  bool has_terminal ABSL_GUARDED_BY(tasks_mutex) = false;
  // The live threads, oldest first.
  std::vector<Task*> tasks ABSL_GUARDED_BY(tasks_mutex);
  // The thread whose id is the pid. It stays when it has exited, and is null for init.
  std::shared_ptr<Task> leader ABSL_GUARDED_BY(tasks_mutex);

  std::shared_ptr<SignalActions> actions ABSL_GUARDED_BY(tasks_mutex);
  SignalQueue signals ABSL_GUARDED_BY(tasks_mutex);

  int exit_signal ABSL_GUARDED_BY(tasks_mutex) = SIGCHLD;
  int exit_status ABSL_GUARDED_BY(tasks_mutex) = 0;  // As wait() reports it.
  // A stop or continue that wait() has yet to report, as a wait status.
  std::optional<int> unreported_change ABSL_GUARDED_BY(tasks_mutex);
  int stop_signal ABSL_GUARDED_BY(tasks_mutex) = 0;
  // The thread in execve, while the others leave.
  Task* exec_survivor ABSL_GUARDED_BY(tasks_mutex) = nullptr;
  size_t stopped_tasks ABSL_GUARDED_BY(tasks_mutex) = 0;
  int parent_death_signal ABSL_GUARDED_BY(tasks_mutex) = 0;
  bool has_executed ABSL_GUARDED_BY(tasks_mutex) = false;
  bool is_subreaper ABSL_GUARDED_BY(tasks_mutex) = false;
  bool dumpable ABSL_GUARDED_BY(tasks_mutex) = true;
  bool started_by_host ABSL_GUARDED_BY(tasks_mutex) = false;
  int oom_score_adjustment ABSL_GUARDED_BY(tasks_mutex) = 0;
  ResourceUsage dead_threads_usage ABSL_GUARDED_BY(tasks_mutex);
  ResourceUsage children_usage ABSL_GUARDED_BY(tasks_mutex);
  // Run once, without the lock, when the last thread has exited. Index 0 runs first.
  std::vector<std::function<void()>> exit_hooks ABSL_GUARDED_BY(tasks_mutex);
  std::vector<FlaggedFile*> pidfds ABSL_GUARDED_BY(tasks_mutex);
  std::unique_ptr<ProcessTimers> timers ABSL_GUARDED_BY(tasks_mutex);
  // Notified when a child changes state, or a thread of its own exits.
  WaitQueue changes;

 private:
  Kernel& kernel_;
  const pid_t pid_;
  const Nanos start_time_;
  std::array<std::atomic<rlim_t>, RLIM_NLIMITS> soft_limits_;
  std::array<rlim_t, RLIM_NLIMITS> hard_limits_ ABSL_GUARDED_BY(tasks_mutex);
};

}  // namespace kvmsbx
