#include "daemon/supervisor/network/gatekeeper.h"

#include <absl/algorithm/container.h>
#include <absl/strings/str_cat.h>

#include "policy/socket_address.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxAddresses = 4096;
constexpr size_t kMaxNamesPerAddress = 32;

}  // namespace

void Gatekeeper::SetFirewall(std::shared_ptr<const Firewall> firewall) {
  absl::MutexLock lock(&mutex_);
  firewall_ = std::move(firewall);
}

bool Gatekeeper::HasRules() const {
  absl::MutexLock lock(&mutex_);
  return learn_ || !firewall_->connect_rules().empty() || !firewall_->listen_rules().empty();
}

bool Gatekeeper::MayResolve(const std::string& name) const {
  absl::MutexLock lock(&mutex_);
  return learn_ ? NetworkRule::ParseConnect(name + ":*").ok() : firewall_->AllowsName(name);
}

void Gatekeeper::NoteResolved(const std::string& name, const IpAddress& address) {
  absl::MutexLock lock(&mutex_);
  if (learn_) resolved_.insert(name);
  if (!names_.contains(address)) {
    if (oldest_first_.size() == kMaxAddresses) {
      names_.erase(oldest_first_.front());
      oldest_first_.pop_front();
    }
    oldest_first_.push_back(address);
  }
  std::vector<std::string>& names = names_[address];
  std::erase(names, name);
  if (names.size() == kMaxNamesPerAddress) names.erase(names.begin());
  names.push_back(name);
}

std::vector<std::string> Gatekeeper::NamesOf(const IpAddress& address) const {
  absl::MutexLock lock(&mutex_);
  const auto found = names_.find(address);
  return found == names_.end() ? std::vector<std::string>() : found->second;
}

bool Gatekeeper::MayConnect(const Endpoint& to, const std::vector<std::string>& names) const {
  absl::MutexLock lock(&mutex_);
  if (!learn_) return firewall_->AllowsConnect(to, names);
  return to.port != 0 && !(to.address.IsLoopback() && inside_ports_.contains(to.port));
}

void Gatekeeper::NoteConnect(const Endpoint& to) {
  if (!learn_) return;
  const std::vector<std::string> names = NamesOf(to.address);
  std::string host = to.ToString();
  host.erase(host.rfind(':'));
  if (!names.empty()) {
    // A name does not open every address that it may lead to.
    const auto by_name = NetworkRule::ParseConnect(names.back() + ":*");
    if (by_name.ok() && Firewall({*by_name}, {}).AllowsConnect(to, names)) host = names.back();
  }
  absl::MutexLock lock(&mutex_);
  connected_.emplace(host, to.port);
}

std::vector<Endpoint> Gatekeeper::HostEndpoints(const Endpoint& at, bool v6_only, bool ephemeral) {
  absl::MutexLock lock(&mutex_);
  if (learn_) {
    inside_ports_.insert(at.port);
    if (ephemeral) return {};
    listened_.insert(at);
    return {at};
  }
  std::vector<Endpoint> found;
  for (const NetworkRule& rule : firewall_->listen_rules()) {
    const std::optional<Endpoint> host = Firewall({}, {rule}).ListenAddress(at);
    if (!host || (v6_only && host->address.IsV4())) continue;
    if (*host == at) return {at};
    if (!absl::c_linear_search(found, *host)) found.push_back(*host);
  }
  return found;
}

bool Gatekeeper::MayServe(const Endpoint& host) const {
  absl::MutexLock lock(&mutex_);
  const Endpoint everywhere = {AnyAddress(host.address.IsV4()), host.port};
  return learn_ || firewall_->ListenAddress(host) == host ||
         firewall_->ListenAddress(everywhere) == everywhere;
}

LearnedRules Gatekeeper::Learned() const {
  absl::MutexLock lock(&mutex_);
  LearnedRules rules;
  std::set<std::string> only_resolved = resolved_;
  for (const auto& [host, port] : connected_) {
    rules.connect.push_back(absl::StrCat(host, ":", port));
    only_resolved.erase(host);
  }
  // No rule allows just a lookup. The discard port comes closest.
  for (const std::string& name : only_resolved) rules.connect.push_back(name + ":9");
  for (const Endpoint& at : listened_) rules.listen.push_back(at.ToString());
  return rules;
}

}  // namespace kvmsbx
