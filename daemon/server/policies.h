// Puts policies in force: at a sandbox's start, by name for all that follow it, or for one.
//
// Lock order: Policies::mutex_, then Registry's, then Sandbox::mutex.
#pragma once

#include <absl/synchronization/mutex.h>

#include <optional>

#include "daemon/server/access.h"
#include "daemon/server/policy_store.h"
#include "daemon/server/registry.h"

namespace kvmsbx {

class Policies {
 public:
  Policies(std::string directory, Registry& registry)
      : store_(std::move(directory)), registry_(registry) {}

  // Starts a sandbox under `choice`. No push can slip in between the look-up and the start.
  absl::StatusOr<std::shared_ptr<Sandbox>> Start(const Caller& caller,
                                                 const v1::PolicyChoice& choice,
                                                 internal::Start start,
                                                 std::vector<UniqueFd>& stdio);

  absl::StatusOr<v1::PushResult> Push(const Caller& caller, const v1::Policy& policy,
                                      std::optional<uint64_t> if_generation);
  absl::StatusOr<v1::PushResult> RollBack(const Caller& caller, const std::string& name,
                                          uint64_t generation,
                                          std::optional<uint64_t> if_generation);
  // Returns the sandbox's new generation.
  absl::StatusOr<uint64_t> Set(const Caller& caller, Sandbox& sandbox,
                               const v1::SetPolicyRequest& request);
  absl::Status Remove(const Caller& caller, const std::string& name);

  // Brings sandboxes under what is stored, in case an earlier daemon died in mid-push.
  void CatchUp();

  const PolicyStore& store() const { return store_; }

 private:
  absl::StatusOr<internal::StoredPolicy> Resolve(const Caller& caller,
                                                 const v1::PolicyChoice& choice) const;
  std::vector<std::shared_ptr<Sandbox>> Followers(const std::string& name) const;
  absl::StatusOr<v1::PushResult> PushLocked(const Caller& caller, const v1::Policy& policy,
                                            std::optional<uint64_t> if_generation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // What each running follower said to a policy.
  using Answers = std::vector<std::pair<std::shared_ptr<Sandbox>, absl::Status>>;
  Answers Offer(const internal::StoredPolicy& stored) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Stops those that did not take it.
  static absl::StatusOr<v1::PushResult> Enforce(const internal::StoredPolicy& stored,
                                                const Answers& answers);

  absl::Mutex mutex_;
  PolicyStore store_;
  Registry& registry_;
};

}  // namespace kvmsbx
