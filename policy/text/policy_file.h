// A policy from a file.
#pragma once

#include "base/files.h"
#include "policy/text/policy_text.h"

namespace kvmsbx {

inline absl::StatusOr<v1::Policy> ReadPolicyFile(const std::string& path) {
  return ParsePolicyText(TRY_STATUS(ReadFile(path, kMaxPolicyTextBytes)), path);
}

// `path` without its directory and its ending, if that is .yaml, .yml or .json. Otherwise empty.
inline std::string PolicyFileStem(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos) return "";
  for (const char* ending : {".yaml", ".yml", ".json"}) {
    if (strcasecmp(name.c_str() + dot, ending) == 0) return name.substr(0, dot);
  }
  return "";
}

}  // namespace kvmsbx
