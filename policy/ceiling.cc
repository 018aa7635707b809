#include "policy/ceiling.h"

#include <absl/algorithm/container.h>
#include <absl/strings/str_cat.h>

#include "base/status.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

absl::Status Exceeds(absl::string_view what) {
  return absl::PermissionDeniedError(
      absl::StrCat(Printable(what), " is more than this client may grant"));
}

// How much of the host a rule lays open.
enum class Reach { kNothing, kRead, kWrite };

Reach ReachOf(const FileRule* rule) {
  if (rule == nullptr || !rule->FromHost()) return Reach::kNothing;
  return rule->access == FileAccess::kWrite ? Reach::kWrite : Reach::kRead;
}

// Whether `grant`, a rule of the ceiling, covers `rule`.
bool Covers(const FileRule& grant, const FileRule& rule, absl::string_view source,
            const FileRules& all, const FileRules& ceiling) {
  if (ReachOf(&grant) < ReachOf(&rule) || !IsWithin(source, grant.source)) return false;
  const std::string place = Rebase(source, grant.source, grant.path);
  if (ceiling.Match(place) != &grant) return false;
  return absl::c_all_of(ceiling.rules(), [&](const auto& entry) {
    const FileRule& inner = entry.second;
    if (!IsWithin(inner.path, place) || ReachOf(&inner) >= ReachOf(&rule)) return true;
    // Another rule takes over there, and is checked in its turn.
    return all.Match(Rebase(inner.path, place, rule.path)) != &rule;
  });
}

absl::Status CheckNetwork(absl::string_view verb, const std::vector<NetworkRule>& rules,
                          const std::vector<NetworkRule>& ceiling) {
  for (const NetworkRule& rule : rules) {
    if (absl::c_none_of(ceiling, [&](const NetworkRule& top) { return top.Covers(rule); })) {
      return Exceeds(absl::StrCat(verb, " ", rule.text()));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSyscalls(const std::vector<SyscallRule>& rules,
                           const std::vector<SyscallRule>& ceiling) {
  const auto same = [](const SyscallRule& a, const SyscallRule& b) {
    return a.calls == b.calls && a.conditions == b.conditions && a.action == b.action;
  };
  if (rules.size() < ceiling.size() ||
      !std::equal(ceiling.begin(), ceiling.end(), rules.begin(), same)) {
    return Exceeds("a policy that does not start with the ceiling's system call rules");
  }
  return absl::OkStatus();
}

absl::Status CheckLimits(const Limits& limits, const Limits& ceiling) {
  const auto above = [](auto value, auto top) { return top != 0 && (value == 0 || value > top); };
  for (const auto& [name, higher] : {std::pair("memory", limits.memory > ceiling.memory),
                                     {"cpus", above(limits.cpus, ceiling.cpus)},
                                     {"tasks", limits.tasks > ceiling.tasks},
                                     {"timeout", limits.timeout > ceiling.timeout},
                                     {"cpu_time", limits.cpu_time > ceiling.cpu_time},
                                     {"open_files", above(limits.open_files, ceiling.open_files)},
                                     {"output", limits.output > ceiling.output},
                                     {"written", limits.written > ceiling.written}}) {
    if (higher) return Exceeds(absl::StrCat("limits.", name, ", as given or by default,"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFileCeiling(const FileRule& rule, absl::string_view source, const FileRules& all,
                              const FileRules& ceiling) {
  if (!rule.FromHost() || absl::c_any_of(ceiling.rules(), [&](const auto& entry) {
        return Covers(entry.second, rule, source, all, ceiling);
      })) {
    return absl::OkStatus();
  }
  return Exceeds(absl::StrCat(ReachOf(&rule) == Reach::kWrite ? "writing " : "reading ", source));
}

absl::Status CheckCeiling(const Policy& policy, const Policy& ceiling) {
  for (const auto& [path, rule] : policy.files.rules()) {
    RETURN_IF_ERROR(CheckFileCeiling(rule, rule.source, policy.files, ceiling.files));
  }
  const Firewall& firewall = policy.firewall;
  RETURN_IF_ERROR(
      CheckNetwork("connect", firewall.connect_rules(), ceiling.firewall.connect_rules()));
  RETURN_IF_ERROR(CheckNetwork("listen", firewall.listen_rules(), ceiling.firewall.listen_rules()));
  RETURN_IF_ERROR(CheckSyscalls(policy.syscalls.rules(), ceiling.syscalls.rules()));
  return CheckLimits(policy.limits, ceiling.limits);
}

}  // namespace kvmsbx
