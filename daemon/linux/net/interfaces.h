// The sandbox's one network interface. The host's are never shown.
#pragma once

#include <net/if.h>

#include <string_view>
#include <vector>

#include "daemon/linux/memory/guest_memory.h"
#include "policy/firewall.h"

namespace kvmsbx {

inline constexpr std::string_view kLoopbackName = "lo";
inline constexpr int kLoopbackIndex = 1;
inline constexpr int kLoopbackMtu = 65536;
inline constexpr int kLoopbackQueueLength = 1000;
inline constexpr short kLoopbackFlags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;

struct InterfaceAddress {
  IpAddress address;
  uint8_t prefix_bits;  // Of the address in its own family.
};

std::vector<InterfaceAddress> InterfaceAddresses();

// SIOCGIFCONF and its kin. ENOTTY for any other request.
Result<> InterfaceIoctl(GuestMemory& memory, unsigned request, GuestAddr argument);

}  // namespace kvmsbx
