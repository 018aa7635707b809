// NETLINK_ROUTE, answered by the monitor: it lists links and addresses, and changes nothing.
#pragma once

#include "daemon/linux/net/socket.h"

namespace kvmsbx {

// `type` may have SOCK_NONBLOCK.
Result<std::shared_ptr<Socket>> NewNetlinkSocket(Task& task, int type);

}  // namespace kvmsbx
