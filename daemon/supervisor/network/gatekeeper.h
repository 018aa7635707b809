// Answers for one sandbox what its firewall allows, given the names that it has looked up.
#pragma once

#include <absl/synchronization/mutex.h>

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "policy/firewall.h"

namespace kvmsbx {

struct LearnedRules {
  std::vector<std::string> connect;
  std::vector<std::string> listen;
};

class Gatekeeper {
 public:
  // With `learn`, it allows everything and records the rules that would.
  Gatekeeper(std::shared_ptr<const Firewall> firewall, bool learn)
      : learn_(learn), firewall_(std::move(firewall)) {}

  void SetFirewall(std::shared_ptr<const Firewall> firewall);
  bool HasRules() const;

  bool MayResolve(const std::string& name) const;
  void NoteResolved(const std::string& name, const IpAddress& address);
  std::vector<std::string> NamesOf(const IpAddress& address) const;

  // For a loopback address, whether it means the host's.
  bool MayConnect(const Endpoint& to) const { return MayConnect(to, NamesOf(to.address)); }
  bool MayConnect(const Endpoint& to, const std::vector<std::string>& names) const;
  void NoteConnect(const Endpoint& to);

  // Where on the host a guest socket that is bound to `at` can be reached.
  std::vector<Endpoint> HostEndpoints(const Endpoint& at, bool v6_only, bool ephemeral);
  bool MayServe(const Endpoint& host) const;

  LearnedRules Learned() const;

 private:
  const bool learn_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const Firewall> firewall_ ABSL_GUARDED_BY(mutex_);
  // The most recent name comes last.
  std::map<IpAddress, std::vector<std::string>> names_ ABSL_GUARDED_BY(mutex_);
  std::deque<IpAddress> oldest_first_ ABSL_GUARDED_BY(mutex_);
  // Only while learning.
  std::set<uint16_t> inside_ports_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> resolved_ ABSL_GUARDED_BY(mutex_);
  std::set<std::pair<std::string, uint16_t>> connected_ ABSL_GUARDED_BY(mutex_);
  std::set<Endpoint> listened_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
