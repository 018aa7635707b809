// One sandbox's life, as its supervisor keeps it: warm, running, stopping, ended.
//
// Lock order: `launch_mutex_`, then the Enforcer's or the monitor's; `mutex_` is held over no
// other.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "daemon/supervisor/enforcer.h"
#include "daemon/supervisor/output.h"
#include "daemon/supervisor/watchdog.h"

namespace kvmsbx {

class Sandbox {
 public:
  struct Launched {
    uint32_t process = 0;
    // The caller's ends of stdin, stdout and stderr. A detached first process has none.
    std::vector<UniqueFd> stdio;
  };

  // Call it on the main thread while that is the only one. A sandbox is never destroyed.
  static absl::StatusOr<Sandbox*> WarmUp();

  absl::StatusOr<Launched> Start(const internal::Start& start);
  absl::StatusOr<Launched> Exec(const v1::ProcessSpec& spec);
  absl::Status Signal(const internal::Signal& signal);
  absl::Status Resize(const internal::Resize& resize);
  // Kills an exec that still runs. Its exit status stays for a while.
  void Abandon(uint32_t process);
  absl::StatusOr<UniqueFd> Transfer(internal::Transfer transfer);
  absl::StatusOr<uint64_t> UpdatePolicy(const internal::UpdatePolicy& update);
  // Returns once no guest can run any more.
  void Kill();
  // Also removes what the sandbox has on the host.
  void Destroy();

  // Nothing while it runs. NotFound if there is no such process.
  absl::StatusOr<std::optional<v1::ExitStatus>> ExitOf(uint32_t process);
  internal::State Inspect();
  bool ended();
  bool detached() const { return enforcer_.regime()->start.detached(); }

  Changes& changes() { return changes_; }
  Output& output() { return output_; }
  EventLog& events() { return events_; }
  std::optional<v1::Policy> Learned() { return enforcer_.Learned(); }

 private:
  struct Process {
    // If set, this replaces the status that the monitor reports.
    std::optional<v1::ExitStatus> verdict;
    std::optional<v1::ExitStatus> exit;
  };

  Sandbox(std::unique_ptr<Identity> identity, std::unique_ptr<MonitorProcess> monitor,
          Mounter mounter, std::unique_ptr<Cgroup> cgroup);

  absl::StatusOr<Launched> Launch(internal::Spawn spawn, bool to_log)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(launch_mutex_);
  absl::Status CheckRunning();
  void ReadNotices();
  void OnExited(const internal::Notice::Exited& exited);
  void End(v1::ExitStatus exit, v1::Usage usage);
  // The first verdict on a process stands. One on process 0 stops the sandbox.
  void Stop(uint32_t process, v1::ExitStatus verdict);
  void StopAtLimit(v1::ExitStatus::Reason reason);

  const std::unique_ptr<Identity> identity_;
  const std::unique_ptr<MonitorProcess> monitor_;
  const std::unique_ptr<Cgroup> cgroup_;
  Changes changes_;
  EventLog events_{changes_};
  Output output_;
  Enforcer enforcer_;
  Watchdog watchdog_;

  absl::Mutex launch_mutex_;
  bool used_ ABSL_GUARDED_BY(launch_mutex_) = false;
  internal::Spawn first_ ABSL_GUARDED_BY(launch_mutex_);
  uint32_t last_process_ ABSL_GUARDED_BY(launch_mutex_) = 0;

  absl::Mutex mutex_;
  std::map<uint32_t, Process> processes_ ABSL_GUARDED_BY(mutex_);
  // Those whose output does not pass the supervisor, so that no limit can be put on it.
  std::set<uint32_t> unmetered_ ABSL_GUARDED_BY(mutex_);
  absl::Time started_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
