// Puts a sandbox under a policy, at the start and on each change: its view, firewall, system call
// rules and limits.
//
// Lock order: `change_mutex_`, then `mutex_`, which is held over no other.
#pragma once

#include <absl/synchronization/mutex.h>

#include <memory>

#include "daemon/supervisor/cgroup.h"
#include "daemon/supervisor/event_log.h"
#include "daemon/supervisor/learner.h"
#include "daemon/supervisor/monitor_process.h"
#include "daemon/supervisor/network/outside_network.h"
#include "daemon/supervisor/view.h"

namespace kvmsbx {

class Enforcer {
 public:
  // What is in force. Each change makes a new one.
  struct Regime {
    // Whether the client that started the sandbox may learn that the host has `path`.
    bool MayTellOf(absl::string_view path) const;

    internal::Start start;
    std::shared_ptr<const Policy> policy = std::make_shared<Policy>();
    std::shared_ptr<const Policy> first_ceiling;
    FileRules::Map view;
    bool lacks_callers_directory = false;
    uint64_t generation = 0;
  };

  Enforcer(MonitorProcess& monitor, Mounter mounter, const Cgroup* cgroup, EventLog& events)
      : monitor_(monitor), cgroup_(cgroup), events_(events), view_(mounter) {}

  // Mounts the default view ahead of need.
  absl::Status WarmUp();
  absl::Status Start(const internal::Start& start);
  // kAborted means that the change stuck half way, and that the sandbox must be stopped. After any
  // other error nothing has changed.
  absl::Status Update(const internal::UpdatePolicy& update);

  std::shared_ptr<const Regime> regime() const;
  void NoteDenial(absl::string_view operation, absl::string_view subject);
  void NoteUse(const internal::Notice::Used& used);
  // Nothing unless it was started to learn.
  std::optional<v1::Policy> Learned();

 private:
  absl::StatusOr<FileRules::Map> PlanEntries(Regime& next)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::Status Apply(internal::Start start) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::Status Configure(View::Change change, const v1::Policy& source, const Limits& limits)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  void SetFirewall(const Regime& regime) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  std::optional<std::string> HostSocket(const std::string& path) const;

  MonitorProcess& monitor_;
  const Cgroup* const cgroup_;
  EventLog& events_;

  absl::Mutex change_mutex_;
  View view_ ABSL_GUARDED_BY(change_mutex_);
  FileRules::Map defaults_ ABSL_GUARDED_BY(change_mutex_);
  std::optional<FileRule> program_ ABSL_GUARDED_BY(change_mutex_);
  std::unique_ptr<OutsideNetwork> network_ ABSL_GUARDED_BY(change_mutex_);
  uint64_t scratch_limit_ ABSL_GUARDED_BY(change_mutex_) = 0;

  mutable absl::Mutex mutex_;
  std::shared_ptr<const Regime> regime_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Regime>();
  std::optional<Learner> learner_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
