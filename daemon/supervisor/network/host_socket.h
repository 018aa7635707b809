// The calls that aim a socket: on the host, and for the monitor in the sandbox's private network.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "policy/socket_address.h"

namespace kvmsbx {

class Gatekeeper;

// A TCP or UDP socket from the monitor, known not to be in the supervisor's network namespace.
class InsideSocket {
 public:
  static Result<InsideSocket> Check(int fd);

  int family() const { return IntOption(fd_, SOL_SOCKET, SO_DOMAIN); }
  int type() const { return IntOption(fd_, SOL_SOCKET, SO_TYPE); }
  bool v6_only() const { return IntOption(fd_, SOL_IPV6, IPV6_V6ONLY) == 1; }
  bool shares_port() const { return IntOption(fd_, SOL_SOCKET, SO_REUSEPORT) == 1; }
  Endpoint local() const { return LocalEndpoint(fd_); }

  Result<> Bind(const Endpoint& at) const;
  Result<> Listen(int backlog) const;
  Result<> Connect(const Endpoint& to) const;
  Result<> Disconnect() const;

 private:
  explicit InsideSocket(int fd) : fd_(fd) {}

  int fd_;
};

// All host sockets are non-blocking. A TCP connection may still be in progress.
Result<UniqueFd> HostSocket(int family, int type);
Result<UniqueFd> ConnectOnHost(int family, int type, const Endpoint& to);
Result<UniqueFd> ConnectToHostPath(int type, const std::string& path);
// Ends a connection or a listener for everyone who holds it, and drops unsent data.
void Cut(int socket);

// The host sockets through which one guest socket can be reached.
class HostListeners {
 public:
  // Opens those of `wanted` that are missing, as `like` is set up, and cuts all others.
  Result<> Open(const InsideSocket& like, const std::vector<Endpoint>& wanted, int backlog);
  void CutForbidden(const Gatekeeper& gatekeeper);

  const std::map<Endpoint, UniqueFd>& sockets() const { return sockets_; }

 private:
  template <typename Predicate>
  void CutIf(Predicate unwanted);

  std::map<Endpoint, UniqueFd> sockets_;
};

}  // namespace kvmsbx
