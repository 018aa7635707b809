// The supervisor's half of a sandbox's network: it makes the calls that the monitor may not, and
// opens what the firewall allows on the host. proto/network.proto lists the requests.
//
// Lock order: OutsideNetwork, UdpRelays, Gatekeeper. Nothing that the monitor sends is trusted.
#pragma once

#include <absl/synchronization/mutex.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "daemon/supervisor/network/gatekeeper.h"
#include "daemon/supervisor/network/host_socket.h"
#include "daemon/supervisor/network/udp_relays.h"
#include "proto/channel.h"

namespace kvmsbx {

namespace internal {
class NetworkReply;
class NetworkRequest;
}  // namespace internal

class OutsideNetwork {
 public:
  struct Options {
    // For "resolve". The monitor reports the other denials, as it knows who asked.
    UdpRelays::Denied denied;
    // The host's path, free of symlinks, if the policy has a rule for just this guest path.
    std::function<std::optional<std::string>(const std::string& guest_path)> host_socket;
    // Allow everything, and record it.
    bool learn = false;
  };

  OutsideNetwork(Channel to_monitor, std::shared_ptr<const Firewall> firewall, Options options);
  ~OutsideNetwork();

  // Returns once the connections and listeners that it, or now `host_socket`, forbids are cut.
  void SetFirewall(std::shared_ptr<const Firewall> firewall) ABSL_LOCKS_EXCLUDED(mutex_);
  LearnedRules Learned() const { return gatekeeper_->Learned(); }

 private:
  struct Exchange;
  // A copy of what the monitor was given, kept so that it can be cut.
  struct Connection {
    UniqueFd socket;
    std::function<bool()> allowed;
  };

  void Serve();
  Result<> Answer(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Bind(Exchange& exchange);
  Result<> Connect(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> ConnectUnix(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Expose(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Route(Exchange& exchange);
  Result<> OpenRelay(Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> HandIn(Connection connection, Exchange& exchange) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<uint64_t> NewHandle() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Channel channel_;
  const Options options_;
  const std::shared_ptr<Gatekeeper> gatekeeper_;
  UdpRelays relays_;
  absl::Mutex mutex_;
  uint64_t last_handle_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, Connection> connections_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, HostListeners> listeners_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace kvmsbx
