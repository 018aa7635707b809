// A monitor's cgroup v2, where the daemon has a subtree to give (proto/cgroup_delegation.h).
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "base/status.h"
#include "policy/policy.h"

namespace kvmsbx {

class Cgroup {
 public:
  // Moves `pid` into a new cgroup. Null if none is delegated.
  static absl::StatusOr<std::unique_ptr<Cgroup>> Enclose(pid_t pid);
  explicit Cgroup(std::string path) : path_(std::move(path)) {}
  // The monitor must have died.
  void Remove() const;

  absl::Status SetLimits(const Limits& limits) const;
  bool RanOutOfMemory() const;

 private:
  const std::string path_;
};

}  // namespace kvmsbx
