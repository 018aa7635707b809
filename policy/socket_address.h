// Endpoints as the host's socket calls and the network protocol take them.
#pragma once

#include <netinet/in.h>

#include "policy/firewall.h"

namespace kvmsbx {

namespace internal {
class NetworkEndpoint;
}

union InetSockaddr {
  // For AF_INET, the address must be IPv4.
  static InetSockaddr Of(const Endpoint& endpoint, int family);

  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
  Endpoint endpoint() const { return Endpoint::FromSockaddr(&any).value_or(Endpoint{}); }

  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

IpAddress AnyAddress(bool v4);
IpAddress LoopbackAddress(bool v4);
// Multicast or broadcast.
bool IsGroupAddress(const IpAddress& address);
// Where Linux sends what is addressed to `to`: the unspecified address means loopback.
Endpoint Destination(Endpoint to);

Endpoint LocalEndpoint(int socket);
// The value of an integer option of a host socket, or -1.
int IntOption(int socket, int level, int name);

void ToProto(const Endpoint& endpoint, internal::NetworkEndpoint& proto);
Endpoint FromProto(const internal::NetworkEndpoint& proto);

}  // namespace kvmsbx
