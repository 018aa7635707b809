// A ceiling is a policy that others must stay under.
#pragma once

#include "policy/policy.h"

namespace kvmsbx {

// PermissionDenied, naming the rule, unless `policy` grants no more than `ceiling`:
// - it shows only host paths that the ceiling shows, with no more access, and keeps the ceiling's
//   narrower rules beneath them (the default view is always allowed);
// - each network rule is covered by one of the ceiling's;
// - it starts with the ceiling's system call rules;
// - no limit is higher.
// Paths are compared as written. The supervisor checks again with symbolic links resolved.
absl::Status CheckCeiling(const Policy& policy, const Policy& ceiling);

// The first of those, for one rule among `all`, whose source is really at `source`.
absl::Status CheckFileCeiling(const FileRule& rule, absl::string_view source, const FileRules& all,
                              const FileRules& ceiling);

}  // namespace kvmsbx
