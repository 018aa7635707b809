// The sandbox's DNS server. It looks up allowed names as the host would, and forwards no packet.
#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <string_view>

namespace kvmsbx {

class Gatekeeper;

// Calls `reply` at most once, perhaps later and from another thread.
void AnswerQuery(std::string_view query, const std::shared_ptr<Gatekeeper>& gatekeeper,
                 absl::FunctionRef<void(std::string_view name)> denied,
                 std::function<void(std::string_view answer)> reply);

}  // namespace kvmsbx
