// Named policies on disk. Each generation is a file, NAME/GENERATION, that appears whole or not at
// all and never changes. Nothing is cached.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "proto/records.pb.h"

namespace kvmsbx {

// Names must have passed CheckPolicyName.
class PolicyStore {
 public:
  static constexpr size_t kKeptGenerations = 100;
  static constexpr size_t kMaxPolicies = 4096;

  explicit PolicyStore(std::string directory) : directory_(std::move(directory)) {}

  absl::StatusOr<std::vector<std::string>> Names() const;
  // Ascending. Empty if there is no such policy.
  absl::StatusOr<std::vector<uint64_t>> Generations(const std::string& name) const;
  // Generation 0 is the current one.
  absl::StatusOr<internal::StoredPolicy> Get(const std::string& name,
                                             uint64_t generation = 0) const;

  // Both are durable when they return. A generation that exists is never replaced.
  absl::Status Put(const internal::StoredPolicy& policy);
  absl::Status Remove(const std::string& name);

 private:
  const std::string directory_;
};

}  // namespace kvmsbx
