// A guest thread, as system call handlers see it.
//
// A handler runs on the task's own host thread or on the mailbox thread, never both at once, so it
// may use the task's unguarded state freely but no thread-local state.
#pragma once

#include <poll.h>
#include <sched.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "base/result.h"
#include "daemon/linux/memory/guest_memory.h"
#include "daemon/linux/task/process.h"
#include "daemon/linux/task/tuning.h"

namespace kvmsbx {

class AddressSpace;
class FdTable;
class FsContext;
class Runner;
struct ThreadState;

// What a task may share with others. Only the task replaces these, holding tasks_mutex; anyone
// else copies them with that lock held. They are null once it has exited.
struct TaskResources {
  std::shared_ptr<AddressSpace> space;
  std::shared_ptr<FdTable> files;
  std::shared_ptr<FsContext> fs;
};

class Task : public std::enable_shared_from_this<Task> {
 public:
  Task(std::shared_ptr<Process> process, pid_t tid, std::shared_ptr<const Credentials> credentials);
  ~Task();

  Kernel& kernel() const { return process_->kernel(); }
  Process& process() const { return *process_; }
  pid_t pid() const { return process_->pid(); }
  pid_t tid() const { return tid_; }

  GuestMemory& memory() const;
  AddressSpace& space() const { return *resources_.space; }
  FdTable& files() const { return *resources_.files; }
  FsContext& fs() const { return *resources_.fs; }
  const TaskResources& resources() const { return resources_; }
  void SetResources(TaskResources resources) ABSL_LOCKS_EXCLUDED(tasks_mutex);

  // Others than the task itself hold tasks_mutex.
  const Credentials& credentials() const { return *credentials_; }
  const std::shared_ptr<const Credentials>& shared_credentials() const { return credentials_; }
  void SetCredentials(Credentials credentials) ABSL_LOCKS_EXCLUDED(tasks_mutex);

  // The one way to wait. Success means that Wake() was called, that one of the host `fds` has
  // `revents`, or nothing at all: check the condition and call again. Otherwise it gives ETIMEDOUT,
  // kRestartSys (a signal) or kNeedsOwnThread. After the last two the call is made again from the
  // start, so undo what it did or record that in progress(). Hold no lock and no PinnedBytes.
  Result<> Block(Deadline deadline = {}, std::span<pollfd> fds = {});
  // May be called from any thread, with any lock held. One that comes before Block() is not lost.
  void Wake();

  // Blocks until `ready()`, which is tried first and after each notification of `queue`.
  template <typename Predicate>
  Result<> WaitUntil(WaitQueue& queue, Predicate ready, Deadline deadline = {}) {
    if (ready()) return {};
    WaitQueue::Entry entry(queue, *this);
    while (!ready()) TRY(Block(deadline));
    return {};
  }

  // kNeedsOwnThread on the mailbox thread. Call it before work that is slow or cannot be redone.
  Result<> RequireOwnThread() const;
  // `timeout` from now, or from the first attempt if this call is being made again unseen by the
  // guest.
  Deadline DeadlineAfter(Nanos timeout);
  // Zero in a new call, and kept when it is made again unseen: for example, bytes already written.
  uint64_t& progress() { return progress_; }

  // Queues a signal for this thread alone. It checks no permission.
  Result<> SendSignal(const siginfo_t& info) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // Sends itself what its own call earned, such as SIGPIPE or SIGXFSZ.
  void Raise(int signal) ABSL_LOCKS_EXCLUDED(tasks_mutex);
  SignalSet blocked_signals() const;
  // Replaces the signal mask until this call returns, as ppoll does. A null `mask` does nothing.
  Result<> UseTemporaryMask(GuestPtr<SignalSet> mask, size_t size);
  // Whether Block() would report a signal now.
  bool Interrupted() const;

  // 'R', 'S', 'T' or 'Z', as /proc shows it.
  char StateLetter() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  ResourceUsage Usage() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  // State that only task/, signal/ and the dispatcher use.
  Runner& runner() const { return *runner_; }
  ThreadState& state() const { return *state_; }

  std::string name ABSL_GUARDED_BY(tasks_mutex);  // At most 15 bytes.
  SignalQueue signals ABSL_GUARDED_BY(tasks_mutex);
  cpu_set_t affinity ABSL_GUARDED_BY(tasks_mutex) = {};
  int nice ABSL_GUARDED_BY(tasks_mutex) = 0;
  int scheduling_policy ABSL_GUARDED_BY(tasks_mutex) = SCHED_OTHER;
  bool no_new_privileges ABSL_GUARDED_BY(tasks_mutex) = false;
  Tuning tuning ABSL_GUARDED_BY(tasks_mutex);

 private:
  friend class Runner;
  friend void BecomeLeader(Task& task);

  const std::shared_ptr<Process> process_;
  std::atomic<pid_t> tid_;  // A thread that calls execve takes the pid.
  TaskResources resources_;
  std::shared_ptr<const Credentials> credentials_;
  uint64_t progress_ = 0;
  const std::unique_ptr<ThreadState> state_;
  const std::unique_ptr<Runner> runner_;
};

// For calls that a signal handler ends with EINTR whatever its flags, such as poll and nanosleep.
inline Errno NotRestartable(Errno error) {
  return error == Errno::kRestartSys ? Errno::kRestartNoHandler : error;
}

}  // namespace kvmsbx
