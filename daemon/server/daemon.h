// What handlers work on.
#pragma once

#include "daemon/server/context.h"
#include "daemon/server/policies.h"

namespace kvmsbx {

struct Daemon {
  Daemon(const std::string& state_directory, const std::string& supervisor_directory, size_t warm)
      : audit_log(state_directory),
        registry(supervisor_directory, warm, events),
        policies(state_directory + "/policies", registry) {}

  // The sandbox that a call is about, if its caller may touch it.
  absl::StatusOr<std::shared_ptr<Sandbox>> Find(Context& context, const std::string& name) const {
    context.record.set_sandbox(name);
    RETURN_IF_ERROR(context.caller.CheckSandbox(name));
    return registry.Find(name);
  }

  Access access;
  AuditLog audit_log;
  EventHub events;
  Registry registry;
  Policies policies;
  // What ClaimDelegatedCgroup gave.
  absl::StatusOr<std::string> cgroup;
};

}  // namespace kvmsbx
