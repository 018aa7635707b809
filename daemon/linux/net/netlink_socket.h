// NETLINK_ROUTE, answered by the monitor: it lists links and addresses, and changes nothing.
#pragma once

#include "daemon/linux/net/socket.h"

namespace kvmsbx {

// `type` may have SOCK_NONBLOCK.
Result<std::shared_ptr<Socket>> NewNetlinkSocket(Task& task, int type);
// Queues a datagram from the kernel on such a socket, as mq_notify does for libc.
void PostToNetlink(Socket& socket, std::string datagram);

}  // namespace kvmsbx
