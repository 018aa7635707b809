// The socket options that reach the host kernel. The monitor's seccomp filter allows setsockopt
// with these alone, so none may change where a socket's packets go.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace kvmsbx {

struct SocketOptionName {
  bool operator==(const SocketOptionName&) const = default;

  int level;
  int name;
};

inline constexpr SocketOptionName kHostSocketOptions[] = {
    {SOL_SOCKET, SO_BROADCAST},
    {SOL_SOCKET, SO_KEEPALIVE},
    {SOL_SOCKET, SO_LINGER},
    {SOL_SOCKET, SO_NO_CHECK},
    {SOL_SOCKET, SO_OOBINLINE},
    {SOL_SOCKET, SO_PRIORITY},
    {SOL_SOCKET, SO_RCVBUF},
    {SOL_SOCKET, SO_RCVLOWAT},
    {SOL_SOCKET, SO_REUSEADDR},
    {SOL_SOCKET, SO_REUSEPORT},
    {SOL_SOCKET, SO_SNDBUF},
    {SOL_SOCKET, SO_TIMESTAMP},
    {SOL_SOCKET, SO_TIMESTAMPNS},
    {SOL_TCP, TCP_CORK},
    {SOL_TCP, TCP_DEFER_ACCEPT},
    {SOL_TCP, TCP_KEEPCNT},
    {SOL_TCP, TCP_KEEPIDLE},
    {SOL_TCP, TCP_KEEPINTVL},
    {SOL_TCP, TCP_LINGER2},
    {SOL_TCP, TCP_MAXSEG},
    {SOL_TCP, TCP_NODELAY},
    {SOL_TCP, TCP_NOTSENT_LOWAT},
    {SOL_TCP, TCP_QUICKACK},
    {SOL_TCP, TCP_SYNCNT},
    {SOL_TCP, TCP_USER_TIMEOUT},
    {SOL_TCP, TCP_WINDOW_CLAMP},
    {SOL_IP, IP_ADD_MEMBERSHIP},
    {SOL_IP, IP_BIND_ADDRESS_NO_PORT},
    {SOL_IP, IP_DROP_MEMBERSHIP},
    {SOL_IP, IP_FREEBIND},
    {SOL_IP, IP_MTU_DISCOVER},
    {SOL_IP, IP_MULTICAST_ALL},
    {SOL_IP, IP_MULTICAST_IF},
    {SOL_IP, IP_MULTICAST_LOOP},
    {SOL_IP, IP_MULTICAST_TTL},
    {SOL_IP, IP_PKTINFO},
    {SOL_IP, IP_RECVERR},
    {SOL_IP, IP_RECVORIGDSTADDR},
    {SOL_IP, IP_RECVTOS},
    {SOL_IP, IP_RECVTTL},
    {SOL_IP, IP_TOS},
    {SOL_IP, IP_TTL},
    {SOL_IPV6, IPV6_DONTFRAG},
    {SOL_IPV6, IPV6_JOIN_GROUP},
    {SOL_IPV6, IPV6_LEAVE_GROUP},
    {SOL_IPV6, IPV6_MTU_DISCOVER},
    {SOL_IPV6, IPV6_MULTICAST_IF},
    {SOL_IPV6, IPV6_MULTICAST_HOPS},
    {SOL_IPV6, IPV6_MULTICAST_LOOP},
    {SOL_IPV6, IPV6_RECVERR},
    {SOL_IPV6, IPV6_RECVHOPLIMIT},
    {SOL_IPV6, IPV6_RECVPKTINFO},
    {SOL_IPV6, IPV6_RECVTCLASS},
    {SOL_IPV6, IPV6_TCLASS},
    {SOL_IPV6, IPV6_UNICAST_HOPS},
    {SOL_IPV6, IPV6_V6ONLY},
};

}  // namespace kvmsbx
