// Drives the Linux layer as the supervisor commands, and tells it what happens.
//
// Lock order: `launch_mutex_`, `view_mutex_`, `processes_mutex_`, the Linux layer's, the
// notifier's.
#pragma once

#include <map>
#include <memory>

#include "daemon/linux/dev/terminal_relay.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/monitor/notifier.h"
#include "daemon/monitor/repeat_filter.h"

namespace kvmsbx {

class Monitor final : public Host {
 public:
  // Makes the VM. A monitor is never destroyed.
  static absl::StatusOr<Monitor*> Create(KernelOptions options, UniqueFd devpts, Channel notices);

  // One thread calls this.
  absl::Status Obey(const internal::Command& command, std::vector<UniqueFd> fds,
                    internal::Answer& answer);

  void ProcessExited(pid_t pid, int wait_status) override;
  void LimitReached(Limit limit) override;
  void Denied(const Task& task, std::string_view operation, std::string_view subject) override;

 private:
  struct Launched {
    pid_t pid = 0;
    std::unique_ptr<TerminalRelay> terminal;
  };
  using Mounts = std::map<uint64_t, std::shared_ptr<const UniqueFd>>;

  Monitor(UniqueFd devpts, Channel notices);

  absl::Status Configure(const internal::Configure& configure, std::vector<UniqueFd> fds);
  void SetLimits(const internal::Configure& configure);
  void CutRevokedMappings();
  absl::Status Spawn(const internal::Spawn& spawn, std::vector<UniqueFd> stdio);
  void PrepareForFirst(const internal::Spawn& spawn);
  absl::StatusOr<Launched> Launch(const internal::Spawn& spawn, std::vector<UniqueFd> stdio);
  void Signal(const internal::Signal& signal);
  void Resize(const internal::Resize& resize);
  absl::Status Transfer(const internal::Transfer& transfer, UniqueFd socket);
  void Exited(internal::Notice::Exited exited) ABSL_EXCLUSIVE_LOCKS_REQUIRED(processes_mutex_);
  void ReportLimit(v1::ExitStatus::Reason reason);
  void ReportUse(Vfs::Use use, std::string_view path);
  // Waits for the end of the first process or for the supervisor's word, then ends every guest.
  void EndWhenAsked();
  v1::Usage Usage() const;

  Notifier notifier_;
  Kernel* kernel_ = nullptr;
  const std::shared_ptr<PtyTable> ptys_;
  std::vector<ViewEntry> system_entries_;
  Mounts mounts_;
  bool started_ = false;
  v1::User owner_;
  uint64_t default_open_files_ = 0;
  std::atomic<int> transfers_ = 0;
  std::atomic<bool> at_limit_ = false;

  absl::Mutex launch_mutex_;
  bool ended_ ABSL_GUARDED_BY(launch_mutex_) = false;
  // Held for reading by threads that use the view but are not tasks.
  absl::Mutex view_mutex_;
  absl::Mutex processes_mutex_;
  std::map<uint32_t, Launched> processes_ ABSL_GUARDED_BY(processes_mutex_);
  // Wait statuses of processes that ended before Kernel::Spawn had returned.
  std::map<pid_t, int> early_exits_ ABSL_GUARDED_BY(processes_mutex_);
  internal::Notice::Exited first_exit_ ABSL_GUARDED_BY(processes_mutex_);

  RepeatFilter recent_denials_;
  RepeatFilter recent_uses_;
};

}  // namespace kvmsbx
