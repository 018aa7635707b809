#include "daemon/server/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include "policy/ceiling.h"
#include "policy/mistake.h"
#include "policy/text/policy_file.h"

namespace kvmsbx {
namespace {

// In the order of their bits.
const std::vector<std::string> kRightNames = {"observe", "update", "run"};

absl::Status CheckName(const Caller& caller, const std::vector<std::string>& patterns,
                       absl::string_view kind, const std::string& name) {
  for (const std::string& pattern : patterns) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(caller.name, " may not touch the ", kind, " '",
                                                  Printable(name), "', only [",
                                                  absl::StrJoin(patterns, ", "), "]"));
}

// yaml-cpp reports by exception, and so does this, as far as Access::Load.
class ClientsParser {
 public:
  explicit ClientsParser(std::string directory) : directory_(std::move(directory)) {}

  std::map<std::string, Caller> Parse(const YAML::Node& root) const {
    CheckKeys(root, {"clients"});
    if (!root["clients"] || !root["clients"].IsSequence()) Fail(root, "'clients' must be a list");
    std::map<std::string, Caller> clients;
    for (const YAML::Node& entry : root["clients"]) {
      const Caller caller = Client(entry);
      if (!clients.emplace(caller.prefix, caller).second) Fail(entry, "this name is listed twice");
    }
    for (const YAML::Node& entry : root["clients"]) {
      if (entry["sandboxes"] && entry["policies"]) continue;
      const std::string prefix = entry["name"].Scalar() + "-";
      const auto other = clients.lower_bound(prefix);
      if (other == clients.end() || !other->first.starts_with(prefix)) continue;
      Fail(entry, absl::StrCat("the default pattern '", prefix, "*' takes in the names of '",
                               other->first, "'; rename one, or give sandboxes and policies"));
    }
    return clients;
  }

 private:
  [[noreturn]] static void Fail(const YAML::Node& node, const std::string& message) {
    throw YAML::Exception(node.Mark(), message);
  }

  static size_t Choose(const YAML::Node& node, const std::vector<std::string>& choices) {
    const std::string word = absl::AsciiStrToLower(node.Scalar());
    const auto found = std::find(choices.begin(), choices.end(), word);
    if (found != choices.end()) return found - choices.begin();
    Fail(node,
         absl::StrCat("'", Printable(word), "' is not known here", Suggestion(word, choices)));
  }

  static void CheckKeys(const YAML::Node& node, const std::vector<std::string>& keys) {
    if (!node.IsMap()) Fail(node, absl::StrCat("expected the keys ", absl::StrJoin(keys, ", ")));
    std::vector<bool> seen(keys.size());
    for (const auto& entry : node) {
      const size_t key = Choose(entry.first, keys);
      if (keys[key] != entry.first.Scalar()) Fail(entry.first, "keys are in lower case");
      if (seen[key]) Fail(entry.first, "this key is given twice");
      seen[key] = true;
    }
  }

  // One word stands for a list of one.
  static std::vector<YAML::Node> Words(const YAML::Node& node) {
    if (node.IsScalar()) return {node};
    if (!node.IsSequence()) Fail(node, "expected a list");
    std::vector<YAML::Node> words;
    for (const YAML::Node& word : node) {
      if (!word.IsScalar()) Fail(word, "expected a word");
      words.push_back(word);
    }
    return words;
  }

  static std::vector<std::string> Patterns(const YAML::Node& node, const std::string& client) {
    if (!node) return {client + "-*"};
    std::vector<std::string> patterns;
    for (const YAML::Node& word : Words(node)) patterns.push_back(word.Scalar());
    return patterns;
  }

  std::shared_ptr<const v1::Policy> Ceiling(const YAML::Node& node) const {
    if (!node) return std::make_shared<v1::Policy>();
    if (!node.IsScalar()) Fail(node, "a ceiling is the path of a policy file, or 'unrestricted'");
    if (node.Scalar() == "unrestricted") return nullptr;
    auto policy = ReadPolicyFile(AbsolutePath(node.Scalar(), directory_));
    if (!policy.ok()) Fail(node, std::string(policy.status().message()));
    return std::make_shared<v1::Policy>(*std::move(policy));
  }

  Caller Client(const YAML::Node& entry) const {
    CheckKeys(entry, {"name", "rights", "sandboxes", "policies", "ceiling"});
    if (!entry["name"] || !entry["rights"]) Fail(entry, "a client needs a name and rights");
    const std::string name = entry["name"].Scalar();
    if (!CheckPolicyName(name).ok()) {
      Fail(entry["name"], "a name is up to 63 letters, digits, '-', '_' and '.'");
    }
    Caller caller{.name = "cert:" + name,
                  .prefix = name,
                  .sandboxes = Patterns(entry["sandboxes"], name),
                  .policies = Patterns(entry["policies"], name),
                  .ceiling = Ceiling(entry["ceiling"])};
    for (const YAML::Node& right : Words(entry["rights"])) {
      caller.rights |= 1U << Choose(right, kRightNames);
    }
    return caller;
  }

  const std::string directory_;
};

}  // namespace

Caller Caller::Trusted(std::string name) {
  return {.name = std::move(name), .rights = kAnyRight, .sandboxes = {"*"}, .policies = {"*"}};
}

absl::Status Caller::CheckRights(Rights any_of) const {
  if ((rights & any_of) != 0) return absl::OkStatus();
  if (rights == 0) {
    return absl::PermissionDeniedError(name + " has no rights in the daemon's clients file");
  }
  std::vector<std::string> needed;
  for (size_t bit = 0; bit < kRightNames.size(); ++bit) {
    if ((any_of >> bit) & 1) needed.push_back(kRightNames[bit]);
  }
  return absl::PermissionDeniedError(
      absl::StrCat(name, " lacks the ", absl::StrJoin(needed, " or "), " right"));
}

absl::Status Caller::CheckSandbox(const std::string& sandbox) const {
  return CheckName(*this, sandboxes, "sandbox", sandbox);
}

absl::Status Caller::CheckPolicy(const std::string& policy) const {
  RETURN_IF_ERROR(CheckPolicyName(policy));
  return CheckName(*this, policies, "policy", policy);
}

absl::Status Caller::CheckGrant(const v1::Policy& policy) const {
  const auto compiled = TRY_STATUS(Policy::Compile(policy));
  if (ceiling == nullptr) return absl::OkStatus();
  return CheckCeiling(*compiled, *TRY_STATUS(Policy::Compile(*ceiling)));
}

absl::Status Access::Load(const std::string& clients_file) {
  const std::string text = TRY_STATUS(ReadFile(clients_file, kMaxPolicyTextBytes));
  try {
    auto clients = ClientsParser(std::string(ParentPath(clients_file))).Parse(YAML::Load(text));
    const absl::MutexLock lock(&mutex_);
    clients_ = std::move(clients);
    return absl::OkStatus();
  } catch (const YAML::Exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(clients_file, ":", error.mark.line + 1, ":",
                                                   error.mark.column + 1, ": ", error.msg));
  }
}

Caller Access::Identify(const Peer& peer) const {
  if (peer.uid) return Caller::Trusted(absl::StrCat("uid:", *peer.uid));
  const absl::MutexLock lock(&mutex_);
  const auto known = clients_.find(peer.certificate_name);
  if (known != clients_.end()) return known->second;
  return {.name = "cert:" + Printable(peer.certificate_name)};
}

}  // namespace kvmsbx
