// A policy, checked and compiled into an immutable value that answers questions.
//
//   v1::Policy layered = LayOver(from_file, from_options);
//   std::shared_ptr<const Policy> policy = TRY_STATUS(Policy::Compile(layered));
//   if (policy->firewall.AllowsConnect(to)) ...
//
// The default view of the file system depends on the host, so the supervisor lays the file rules
// over it (default_view.h). The other defaults are in here: no network, and the limits below.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <memory>

#include "policy/file_rules.h"
#include "policy/firewall.h"
#include "policy/syscall_rules.h"
#include "policy/units.h"

namespace kvmsbx {

struct Limits {
  uint64_t memory = uint64_t{4} << 30;
  // 0 for no limit.
  double cpus = 0;
  uint32_t tasks = 8192;
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Duration cpu_time = absl::InfiniteDuration();
  // 0 for as many as the host allows.
  uint32_t open_files = 0;
  uint64_t output = kUnlimited;
  uint64_t written = kUnlimited;
};

struct Policy {
  static constexpr int kMaxRules = 4096;

  // An error lists every mistake, one a line. Whether host files exist is not looked at.
  static absl::StatusOr<std::shared_ptr<const Policy>> Compile(const v1::Policy& source);

  Policy() = default;
  Policy(const v1::Policy& source, Mistakes& mistakes);

  FileRules files;
  Firewall firewall;
  SyscallRules syscalls;
  Limits limits;
};

// `top`'s rules added to `base`'s. Where the two disagree, `top` decides.
v1::Policy LayOver(const v1::Policy& base, const v1::Policy& top);

// Names of stored policies are up to 63 letters, digits, '-', '_' and '.', a letter or digit first.
absl::Status CheckPolicyName(absl::string_view name);

}  // namespace kvmsbx
