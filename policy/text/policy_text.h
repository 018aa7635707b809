// Policies as YAML or JSON text.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <string>

#include "proto/policy.pb.h"

namespace kvmsbx {

inline constexpr size_t kMaxPolicyTextBytes = 2 << 20;

// Reads and checks a policy. An error has a line for each mistake, with `origin` as the file's
// name: "web.yaml:3:22: 'acess' is not a key here; did you mean 'access'?"
absl::StatusOr<v1::Policy> ParsePolicyText(absl::string_view text, absl::string_view origin);

// YAML that ParsePolicyText reads back as the same policy.
std::string FormatPolicy(const v1::Policy& policy);

}  // namespace kvmsbx
