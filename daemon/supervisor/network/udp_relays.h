// Carries datagrams between guests' UDP sockets and the outside, checking each one. A host UDP
// socket can send anywhere, so none is ever handed to the monitor. See policy/relay.h.
#pragma once

#include <absl/synchronization/mutex.h>

#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "daemon/supervisor/network/host_socket.h"

namespace kvmsbx {

class UdpRelays {
 public:
  using Denied = std::function<void(std::string_view operation, std::string_view subject)>;

  UdpRelays(std::shared_ptr<Gatekeeper> gatekeeper, Denied denied);
  ~UdpRelays();

  // `inside` is connected to the guest's socket.
  Result<> Open(uint64_t handle, UniqueFd inside);
  void Close(uint64_t handle);
  Result<> Expose(uint64_t handle, const InsideSocket& like, const std::vector<Endpoint>& wanted);
  // Whether `peer` has written to one of the relay's listening sockets, and so may be answered.
  bool HasCaller(uint64_t handle, const Endpoint& peer);
  // Once it returns, every datagram is checked against the gatekeeper's current firewall.
  void CutForbidden();
  size_t size();

 private:
  struct Relay;

  Result<> Start();
  Result<> Watch(uint64_t handle, int socket);
  void Run();
  void Outbound(uint64_t handle, Relay& relay) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<int> SocketFor(uint64_t handle, Relay& relay, const Endpoint& to);
  void Inbound(Relay& relay, int socket, const Endpoint* listening_at)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Gatekeeper> gatekeeper_;
  const Denied denied_;
  UniqueFd epoll_;
  UniqueFd stop_;
  std::thread thread_;  // Starts with the first relay.
  absl::Mutex mutex_;
  std::map<uint64_t, std::unique_ptr<Relay>> relays_ ABSL_GUARDED_BY(mutex_);
  std::vector<char> buffer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
