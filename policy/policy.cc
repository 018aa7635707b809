#include "policy/policy.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "base/status.h"
#include "policy/mistake.h"
#include "proto/policy.pb.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kLeastMemory = 4 << 20;

std::vector<NetworkRule> ParseNetworkRules(
    const google::protobuf::RepeatedPtrField<std::string>& texts, absl::string_view field,
    absl::StatusOr<NetworkRule> (*parse)(absl::string_view), Mistakes& mistakes) {
  std::vector<NetworkRule> rules;
  for (int i = 0; i < texts.size(); ++i) {
    auto rule = parse(texts[i]);
    if (mistakes.Check(absl::StrCat(field, "[", i, "]"), rule.status())) {
      rules.push_back(*std::move(rule));
    }
  }
  return rules;
}

Limits ParseLimits(const v1::Limits& given, Mistakes& mistakes) {
  Limits limits;
  const auto set = [&](const char* field, const std::string& text, auto parse, auto& limit) {
    if (text.empty()) return;
    const auto value = parse(text);
    if (mistakes.Check(field, value.status())) limit = *value;
  };
  set("limits.memory", given.memory(), ParseSize, limits.memory);
  set("limits.output", given.output(), ParseSize, limits.output);
  set("limits.written", given.written(), ParseSize, limits.written);
  set("limits.timeout", given.timeout(), ParseDuration, limits.timeout);
  set("limits.cpu_time", given.cpu_time(), ParseDuration, limits.cpu_time);
  if (limits.memory < kLeastMemory) {
    mistakes.Check("limits.memory", Mistake(given.memory(), "is less than the least, 4MiB"));
  }
  if (given.has_cpus()) {
    limits.cpus = given.cpus();
    const bool sane = limits.cpus >= 0.01 && limits.cpus <= 4096;
    if (!sane) mistakes.Add("limits.cpus", "cpus must be from 0.01 to 4096");
  }
  if (given.has_tasks()) {
    limits.tasks = given.tasks();
    if (limits.tasks == 0) mistakes.Add("limits.tasks", "tasks must be 1 or more");
  }
  if (given.has_open_files()) {
    limits.open_files = given.open_files();
    if (limits.open_files < 4) mistakes.Add("limits.open_files", "open_files must be 4 or more");
  }
  return limits;
}

}  // namespace

Policy::Policy(const v1::Policy& source, Mistakes& mistakes) {
  if (!source.name().empty()) mistakes.Check("name", CheckPolicyName(source.name()));
  const v1::NetworkRules& network = source.network();
  for (const auto& [field, size] : {std::pair("filesystem", source.filesystem_size()),
                                    {"network", network.connect_size() + network.listen_size()},
                                    {"syscalls", source.syscalls_size()}}) {
    if (size > kMaxRules) {
      mistakes.Add(field, absl::StrCat(size, " rules are more than the most, ", kMaxRules));
      return;
    }
  }
  files = FileRules(source, mistakes);
  firewall = Firewall{
      ParseNetworkRules(network.connect(), "network.connect", NetworkRule::ParseConnect, mistakes),
      ParseNetworkRules(network.listen(), "network.listen", NetworkRule::ParseListen, mistakes)};
  syscalls = SyscallRules(source, mistakes);
  limits = ParseLimits(source.limits(), mistakes);
}

absl::StatusOr<std::shared_ptr<const Policy>> Policy::Compile(const v1::Policy& source) {
  Mistakes mistakes;
  auto policy = std::make_shared<const Policy>(source, mistakes);
  RETURN_IF_ERROR(mistakes.status());
  return policy;
}

v1::Policy LayOver(const v1::Policy& base, const v1::Policy& top) {
  v1::Policy layered = base;
  layered.MergeFrom(top);
  // Among system call rules the first match decides, so `top`'s go first.
  auto& rules = *layered.mutable_syscalls();
  std::rotate(rules.pointer_begin(), rules.pointer_begin() + base.syscalls_size(),
              rules.pointer_end());
  return layered;
}

absl::Status CheckPolicyName(absl::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || name.size() > 63 || !absl::ascii_isalnum(name[0]) ||
      !absl::c_all_of(name, allowed)) {
    return Mistake(name, "is not a policy name; use up to 63 letters, digits, '-', '_' and '.'");
  }
  return absl::OkStatus();
}

}  // namespace kvmsbx
