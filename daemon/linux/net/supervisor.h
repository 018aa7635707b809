// The socket calls that the supervisor makes for the monitor. proto/network.proto explains each.
// None waits for a network. Those that take a task report what the policy refuses it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "policy/firewall.h"

namespace kvmsbx {

class Task;

namespace supervisor {

// The supervisor keeps something open on the host for as long as this lives.
class Lease {
 public:
  Lease() = default;
  explicit Lease(uint64_t handle) : handle_(handle) {}
  Lease(Lease&& other) noexcept : handle_(std::exchange(other.handle_, 0)) {}
  Lease& operator=(Lease&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Lease();

  explicit operator bool() const { return handle_ != 0; }
  uint64_t handle() const { return handle_; }

 private:
  uint64_t handle_ = 0;
};

struct OutsideConnection {
  Lease lease;
  UniqueFd socket;
};

struct Binding {
  Endpoint at;
  bool ephemeral = true;
};

struct Relay {
  Lease lease;
  Endpoint at;
};

// Whether anything outside may be reached or served. Cached until ForgetRules().
bool HasRules();
void ForgetRules();

Result<> Bind(Task& task, int socket, const Endpoint& at);
Result<> Listen(int socket, int backlog);
Result<> Disconnect(int socket);
// Gives nothing if `socket` itself is connecting.
Result<std::optional<OutsideConnection>> Connect(Task& task, int socket, const Endpoint& to);
Result<OutsideConnection> ConnectUnix(Task& task, int type, const std::string& path);

// The host's listeners for a TCP socket, as of now.
Result<std::vector<UniqueFd>> ExposeListener(int socket, const Binding& binding, int backlog,
                                             Lease& lease);
// Whether the UDP socket is to be reachable from outside. With a `relay`, it then is.
Result<bool> ExposeDatagrams(int socket, const Binding& binding, const Lease& relay);
bool MayServe(const Endpoint& host);

// The source address that datagrams to `to` would have outside, or nothing if they stay inside.
Result<std::optional<IpAddress>> Route(Task& task, const Endpoint& to, const Lease& relay);
Result<Relay> OpenRelay(int socket, int spare_socket);

}  // namespace supervisor
}  // namespace kvmsbx
