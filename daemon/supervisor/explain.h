// Puts what happened to a sandbox into words that a user can act on.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "policy/policy.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

// Whether the host is known to have a path.
using HostHas = absl::FunctionRef<bool(const std::string&)>;

// Nothing if the policy made no difference, as for a path that the host does not have either.
std::optional<v1::Denial> ExplainDenial(absl::string_view operation, absl::string_view subject,
                                        const FileRules::Map& view, HostHas exists);
// For a name that was missed at home, if the caller's directory, which it stands in for, has it.
std::optional<v1::Denial> ExplainMissAtHome(absl::string_view path, const std::string& caller_cwd,
                                            HostHas exists);
v1::Denial ExplainCall(const internal::Notice::Call& call);

// How a process ended by itself.
v1::ExitStatus ExplainExit(const internal::Notice::Exited& exited);
// How a sandbox ends at one of `limits`. Nothing if `reason` is not a limit.
std::optional<v1::ExitStatus> ExplainLimit(v1::ExitStatus::Reason reason, const Limits& limits);
v1::ExitStatus Ending(v1::ExitStatus::Reason reason, std::string message);
v1::ExitStatus Killed();

}  // namespace kvmsbx
