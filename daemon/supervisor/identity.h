// Who the monitor is to the host.
//
// Under an ordinary user it is that user. Under root it is an id that no account has, and it uses
// its grants through id-mapped mounts.
#pragma once

#include <sys/types.h>

#include <map>

#include "base/status.h"
#include "base/unique_fd.h"

namespace kvmsbx {

class Identity {
 public:
  // Moves the supervisor into a mount namespace of its own, where it may mount. The process must
  // still have one thread.
  static absl::StatusOr<Identity> EnterNamespaces();

  // Whether the monitor is someone other than the supervisor.
  bool separate() const { return separate_; }
  uid_t uid() const { return uid_; }
  gid_t gid() const { return gid_; }

  // Makes the monitor 0:0 in the new user namespace of `pid`.
  absl::Status MapMonitor(pid_t pid) const;

  // A user namespace for a mount on which the files of `owner` and `group` are the monitor's.
  absl::StatusOr<int> IdMapping(uid_t owner, gid_t group);

 private:
  bool separate_ = false;
  uid_t uid_ = 0;
  gid_t gid_ = 0;
  std::map<std::pair<uid_t, gid_t>, UniqueFd> mappings_;
};

// Explains the failure, just now, to make a user namespace.
absl::Status NoUserNamespaces();

}  // namespace kvmsbx
