#include "policy/socket_address.h"

#include <cstring>

#include "proto/network.pb.h"

namespace kvmsbx {
namespace {

IpAddress V4(in_addr_t host_order) {
  const in_addr raw = {htonl(host_order)};
  return IpAddress::FromV4(&raw);
}

}  // namespace

InetSockaddr InetSockaddr::Of(const Endpoint& endpoint, int family) {
  InetSockaddr result = {};
  const auto& bytes = endpoint.address.bytes;
  result.v6.sin6_family = static_cast<sa_family_t>(family);
  result.v6.sin6_port = htons(endpoint.port);
  if (family == AF_INET) {
    memcpy(&result.v4.sin_addr, &bytes[bytes.size() - sizeof(in_addr)], sizeof(in_addr));
  } else {
    memcpy(&result.v6.sin6_addr, bytes.data(), bytes.size());
  }
  return result;
}

IpAddress AnyAddress(bool v4) { return v4 ? V4(INADDR_ANY) : IpAddress{}; }

IpAddress LoopbackAddress(bool v4) {
  return v4 ? V4(INADDR_LOOPBACK) : IpAddress::FromV6(&in6addr_loopback);
}

bool IsGroupAddress(const IpAddress& address) {
  const InetSockaddr raw = InetSockaddr::Of({address}, address.IsV4() ? AF_INET : AF_INET6);
  if (!address.IsV4()) return IN6_IS_ADDR_MULTICAST(&raw.v6.sin6_addr);
  return IN_MULTICAST(ntohl(raw.v4.sin_addr.s_addr)) || raw.v4.sin_addr.s_addr == INADDR_BROADCAST;
}

Endpoint Destination(Endpoint to) {
  if (to.address.IsUnspecified()) to.address = LoopbackAddress(to.address.IsV4());
  return to;
}

Endpoint LocalEndpoint(int socket) {
  InetSockaddr address = {};
  socklen_t size = sizeof address;
  getsockname(socket, &address.any, &size);
  return address.endpoint();
}

int IntOption(int socket, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(socket, level, name, &value, &size) == 0 ? value : -1;
}

void ToProto(const Endpoint& endpoint, internal::NetworkEndpoint& proto) {
  proto.set_address(endpoint.address.bytes.data(), endpoint.address.bytes.size());
  proto.set_port(endpoint.port);
}

Endpoint FromProto(const internal::NetworkEndpoint& proto) {
  Endpoint endpoint = {.port = static_cast<uint16_t>(proto.port())};
  proto.address().copy(reinterpret_cast<char*>(endpoint.address.bytes.data()),
                       endpoint.address.bytes.size());
  return endpoint;
}

}  // namespace kvmsbx
