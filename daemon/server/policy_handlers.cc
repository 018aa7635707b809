// Named policies, and the policy of one sandbox.
#include "daemon/server/handlers.h"

namespace kvmsbx::handlers {
namespace {

template <typename Request>
std::optional<uint64_t> Condition(const Request& request) {
  return request.has_if_generation() ? std::optional(request.if_generation()) : std::nullopt;
}

Answer<v1::PushResult> Noted(Context& context, Answer<v1::PushResult> result) {
  if (result.ok()) context.record.set_generation(result->generation());
  return result;
}

}  // namespace

Answer<v1::PushResult> PushPolicy(Daemon& daemon, Context& context,
                                  const v1::PushPolicyRequest& request) {
  context.record.set_policy(request.policy().name());
  return Noted(context, daemon.policies.Push(context.caller, request.policy(), Condition(request)));
}

Answer<v1::PushResult> RollBackPolicy(Daemon& daemon, Context& context,
                                      const v1::RollBackPolicyRequest& request) {
  context.record.set_policy(request.name());
  return Noted(context, daemon.policies.RollBack(context.caller, request.name(),
                                                 request.generation(), Condition(request)));
}

Answer<v1::PolicyVersion> GetPolicy(Daemon& daemon, Context& context,
                                    const v1::GetPolicyRequest& request) {
  context.record.set_policy(request.name());
  RETURN_IF_ERROR(context.caller.CheckPolicy(request.name()));
  return TRY_STATUS(daemon.policies.store().Get(request.name(), request.generation())).version();
}

Answer<v1::ListPoliciesResponse> ListPolicies(Daemon& daemon, Context& context,
                                              const v1::ListPoliciesRequest& request) {
  const PolicyStore& store = daemon.policies.store();
  v1::ListPoliciesResponse response;
  const auto add = [&](const std::string& name, uint64_t generation) {
    auto stored = store.Get(name, generation);
    if (absl::IsNotFound(stored.status())) return absl::OkStatus();  // Removed meanwhile.
    RETURN_IF_ERROR(stored.status());
    stored->mutable_version()->clear_policy();
    *response.add_policies() = stored->version();
    return absl::OkStatus();
  };
  if (request.name().empty()) {
    for (const std::string& name : TRY_STATUS(store.Names())) {
      if (context.caller.CheckPolicy(name).ok()) RETURN_IF_ERROR(add(name, 0));
    }
    return response;
  }
  context.record.set_policy(request.name());
  RETURN_IF_ERROR(context.caller.CheckPolicy(request.name()));
  RETURN_IF_ERROR(store.Get(request.name()).status());
  for (const uint64_t generation : TRY_STATUS(store.Generations(request.name()))) {
    RETURN_IF_ERROR(add(request.name(), generation));
  }
  return response;
}

Answer<v1::Empty> RemovePolicy(Daemon& daemon, Context& context,
                               const v1::RemovePolicyRequest& request) {
  context.record.set_policy(request.name());
  RETURN_IF_ERROR(daemon.policies.Remove(context.caller, request.name()));
  return v1::Empty();
}

Answer<v1::SetPolicyResponse> SetPolicy(Daemon& daemon, Context& context,
                                        const v1::SetPolicyRequest& request) {
  context.record.set_policy(request.policy().name());
  if (request.policy().has_rules()) *context.record.mutable_rules() = request.policy().rules();
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.sandbox()));
  v1::SetPolicyResponse response;
  response.set_generation(TRY_STATUS(daemon.policies.Set(context.caller, *sandbox, request)));
  context.record.set_generation(response.generation());
  return response;
}

}  // namespace kvmsbx::handlers
