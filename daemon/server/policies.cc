#include "daemon/server/policies.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "daemon/server/log.h"
#include "policy/mistake.h"
#include "policy/policy.h"

namespace kvmsbx {
namespace {

// Options that were allowed at the start do not count against the author of a policy.
std::optional<v1::Policy> AuthorsCeiling(const internal::StoredPolicy& stored,
                                         const v1::Policy& options) {
  if (!stored.has_ceiling()) return std::nullopt;
  return LayOver(stored.ceiling(), options);
}

internal::Request UpdateRequest(const internal::StoredPolicy& stored, Sandbox& sandbox,
                                bool keep_options) {
  internal::Request request;
  internal::UpdatePolicy& update = *request.mutable_update_policy();
  update.set_keep_options(keep_options);
  const absl::MutexLock lock(&sandbox.mutex);
  if (!keep_options) sandbox.fallback.mutable_limits()->MergeFrom(sandbox.options.limits());
  internal::Annotation annotation;
  annotation.set_policy_name(stored.version().name());
  *annotation.mutable_fallback() = sandbox.fallback;
  update.set_annotation(annotation.SerializeAsString());
  *update.mutable_policy() = LayOver(sandbox.fallback, stored.version().policy());
  if (auto ceiling = AuthorsCeiling(stored, keep_options ? sandbox.options : v1::Policy())) {
    *update.mutable_ceiling() = *std::move(ceiling);
  }
  return request;
}

}  // namespace

absl::StatusOr<internal::StoredPolicy> Policies::Resolve(const Caller& caller,
                                                         const v1::PolicyChoice& choice) const {
  if (choice.has_name()) {
    RETURN_IF_ERROR(caller.CheckPolicy(choice.name()));
    return store_.Get(choice.name());
  }
  internal::StoredPolicy unnamed;
  *unnamed.mutable_version()->mutable_policy() = choice.rules();
  return unnamed;
}

absl::StatusOr<std::shared_ptr<Sandbox>> Policies::Start(const Caller& caller,
                                                         const v1::PolicyChoice& choice,
                                                         internal::Start start,
                                                         std::vector<UniqueFd>& stdio) {
  std::optional<absl::ReaderMutexLock> lock;
  if (choice.has_name()) lock.emplace(&mutex_);
  const internal::StoredPolicy stored = TRY_STATUS(Resolve(caller, choice));
  *start.mutable_policy() = stored.version().policy();
  internal::Annotation annotation;
  annotation.set_policy_name(stored.version().name());
  start.set_annotation(annotation.SerializeAsString());
  if (caller.ceiling != nullptr) {
    if (start.learn()) {
      return absl::PermissionDeniedError(caller.name + " has a ceiling, and so may not learn");
    }
    RETURN_IF_ERROR(caller.CheckGrant(LayOver(start.policy(), start.options())));
    *start.mutable_ceiling() = *caller.ceiling;
  } else if (auto ceiling = AuthorsCeiling(stored, start.options())) {
    *start.mutable_ceiling() = *std::move(ceiling);
  }
  auto sandbox = TRY_STATUS(registry_.Start(start, stdio));
  const absl::MutexLock sandbox_lock(&sandbox->mutex);
  sandbox->policy_generation = stored.version().generation();
  return sandbox;
}

std::vector<std::shared_ptr<Sandbox>> Policies::Followers(const std::string& name) const {
  auto sandboxes = registry_.All();
  std::erase_if(sandboxes, [&](const std::shared_ptr<Sandbox>& sandbox) {
    const absl::MutexLock lock(&sandbox->mutex);
    return sandbox->policy_name != name;
  });
  return sandboxes;
}

absl::StatusOr<v1::PushResult> Policies::Push(const Caller& caller, const v1::Policy& policy,
                                              std::optional<uint64_t> if_generation) {
  RETURN_IF_ERROR(caller.CheckPolicy(policy.name()));
  const absl::MutexLock lock(&mutex_);
  return PushLocked(caller, policy, if_generation);
}

absl::StatusOr<v1::PushResult> Policies::RollBack(const Caller& caller, const std::string& name,
                                                  uint64_t generation,
                                                  std::optional<uint64_t> if_generation) {
  RETURN_IF_ERROR(caller.CheckPolicy(name));
  const absl::MutexLock lock(&mutex_);
  if (generation == 0) {
    generation = TRY_STATUS(store_.Get(name)).version().generation() - 1;
    if (generation == 0) {
      return absl::FailedPreconditionError(absl::StrCat("'", name, "' has only one generation"));
    }
  }
  const internal::StoredPolicy earlier = TRY_STATUS(store_.Get(name, generation));
  return PushLocked(caller, earlier.version().policy(), if_generation);
}

absl::StatusOr<v1::PushResult> Policies::PushLocked(const Caller& caller, const v1::Policy& policy,
                                                    std::optional<uint64_t> if_generation) {
  RETURN_IF_ERROR(caller.CheckGrant(policy));
  const std::vector<uint64_t> generations = TRY_STATUS(store_.Generations(policy.name()));
  const uint64_t current = generations.empty() ? 0 : generations.back();
  if (if_generation && *if_generation != current) {
    return absl::FailedPreconditionError(
        absl::StrCat("'", policy.name(), "' is at generation ", current, ", not ", *if_generation));
  }
  const auto before = store_.Get(policy.name());
  if (before.ok() && before->version().policy().SerializeAsString() == policy.SerializeAsString()) {
    return Enforce(*before, Offer(*before));
  }
  internal::StoredPolicy stored;
  v1::PolicyVersion& version = *stored.mutable_version();
  version.set_name(policy.name());
  version.set_generation(current + 1);
  version.set_unix_time_us(absl::ToUnixMicros(absl::Now()));
  version.set_author(caller.name);
  *version.mutable_policy() = policy;
  if (caller.ceiling != nullptr) *stored.mutable_ceiling() = *caller.ceiling;

  // Only a supervisor sees some mistakes, such as a missing path. If all refuse, none has changed.
  const Answers answers = Offer(stored);
  const auto refused = [](const auto& answer) {
    return !answer.second.ok() && !absl::IsAborted(answer.second);
  };
  if (!answers.empty() && std::all_of(answers.begin(), answers.end(), refused)) {
    const auto& [sandbox, status] = answers.front();
    return absl::Status(status.code(), absl::StrCat(sandbox->name, ": ", status.message()));
  }
  if (const absl::Status status = store_.Put(stored); !status.ok()) {
    if (before.ok()) Enforce(*before, Offer(*before)).IgnoreError();
    return status;
  }
  return Enforce(stored, answers);
}

Policies::Answers Policies::Offer(const internal::StoredPolicy& stored) {
  const uint64_t generation = stored.version().generation();
  Answers answers;
  // All are asked before any is waited for.
  std::vector<std::pair<std::shared_ptr<Sandbox>, absl::StatusOr<Channel>>> asked;
  for (const auto& sandbox : Followers(stored.version().name())) {
    sandbox->mutex.Lock();
    const bool current = sandbox->policy_generation == generation;
    sandbox->mutex.Unlock();
    if (!current) {
      asked.emplace_back(sandbox, sandbox->supervisor->Send(UpdateRequest(stored, *sandbox, true)));
    } else if (!sandbox->supervisor->ended()) {
      answers.emplace_back(sandbox, absl::OkStatus());
    }
  }
  for (const auto& [sandbox, channel] : asked) {
    const absl::Status status = channel.ok() ? ReceiveReply(*channel).status() : channel.status();
    if (!sandbox->supervisor->ended() || absl::IsAborted(status)) {
      answers.emplace_back(sandbox, status);
    }
    const absl::MutexLock lock(&sandbox->mutex);
    if (status.ok()) sandbox->policy_generation = generation;
  }
  return answers;
}

absl::StatusOr<v1::PushResult> Policies::Enforce(const internal::StoredPolicy& stored,
                                                 const Answers& answers) {
  v1::PushResult result;
  result.set_name(stored.version().name());
  result.set_generation(stored.version().generation());
  absl::Status failure;
  for (const auto& [sandbox, status] : answers) {
    if (status.ok()) {
      result.set_sandboxes(result.sandboxes() + 1);
      continue;
    }
    LogWarning(absl::StrCat("stopping ", sandbox->name, ", which could not take the policy ",
                            result.name(), ": ", status.message()));
    sandbox->supervisor->Kill();
    if (!sandbox->supervisor->ended()) {
      failure = absl::InternalError(
          absl::StrCat(sandbox->name, " neither took the stored policy nor stopped; push again"));
    }
    v1::PushResult::Stopped& stopped = *result.add_stopped();
    stopped.set_sandbox(sandbox->name);
    stopped.set_reason(Printable(status.message()));
  }
  RETURN_IF_ERROR(failure);
  return result;
}

absl::StatusOr<uint64_t> Policies::Set(const Caller& caller, Sandbox& sandbox,
                                       const v1::SetPolicyRequest& request) {
  const absl::MutexLock lock(&mutex_);
  internal::StoredPolicy stored = TRY_STATUS(Resolve(caller, request.policy()));
  RETURN_IF_ERROR(caller.CheckGrant(stored.version().policy()));
  if (caller.ceiling != nullptr) *stored.mutable_ceiling() = *caller.ceiling;
  internal::Request update = UpdateRequest(stored, sandbox, request.keep_options());
  update.mutable_update_policy()->set_if_generation(request.if_generation());
  const uint64_t generation = TRY_STATUS(sandbox.supervisor->Ask(update)).generation();
  const absl::MutexLock sandbox_lock(&sandbox.mutex);
  sandbox.policy_name = stored.version().name();
  sandbox.policy_generation = stored.version().generation();
  if (!request.keep_options()) sandbox.options.Clear();
  return generation;
}

absl::Status Policies::Remove(const Caller& caller, const std::string& name) {
  RETURN_IF_ERROR(caller.CheckPolicy(name));
  const absl::MutexLock lock(&mutex_);
  const auto followers = Followers(name);
  for (const auto& sandbox : followers) {
    if (sandbox->supervisor->ended()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the sandbox '", sandbox->name, "' is running under '", name, "'"));
  }
  RETURN_IF_ERROR(store_.Remove(name));
  // A new policy of this name counts from 1 again.
  for (const auto& sandbox : followers) {
    const absl::MutexLock sandbox_lock(&sandbox->mutex);
    sandbox->policy_generation = 0;
  }
  return absl::OkStatus();
}

void Policies::CatchUp() {
  const absl::MutexLock lock(&mutex_);
  std::set<std::string> names;
  for (const auto& sandbox : registry_.All()) {
    const absl::MutexLock sandbox_lock(&sandbox->mutex);
    if (!sandbox->policy_name.empty()) names.insert(sandbox->policy_name);
  }
  for (const std::string& name : names) {
    const auto stored = store_.Get(name);
    const auto result = stored.ok() ? Enforce(*stored, Offer(*stored)) : stored.status();
    if (!result.ok()) LogWarning(result.status().message());
  }
}

}  // namespace kvmsbx
