#include "daemon/linux/net/interfaces.h"

#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <cstring>

#include "daemon/linux/net/supervisor.h"
#include "policy/relay.h"
#include "policy/socket_address.h"

namespace kvmsbx {
namespace {

sockaddr V4Sockaddr(in_addr_t host_order) {
  const InetSockaddr address = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(host_order)}}};
  return address.any;
}

Result<> ListInterfaces(GuestMemory& memory, GuestPtr<ifconf> argument) {
  ifconf list = TRY(memory.Read(argument));
  const GuestPtr<ifreq> entries(reinterpret_cast<GuestAddr>(list.ifc_req));
  ifreq entry = {};
  kLoopbackName.copy(entry.ifr_name, IFNAMSIZ);
  entry.ifr_addr = V4Sockaddr(INADDR_LOOPBACK);
  const bool fits = !entries || list.ifc_len >= static_cast<int>(sizeof entry);
  if (fits) TRY(memory.WriteIfWanted(entries, entry));
  list.ifc_len = fits ? sizeof entry : 0;
  return memory.Write(argument, list);
}

// Fills in the part of `entry` that `request` asks for.
Result<> Describe(unsigned request, ifreq& entry) {
  switch (request) {
    case SIOCGIFNAME:
      memset(entry.ifr_name, 0, IFNAMSIZ);
      kLoopbackName.copy(entry.ifr_name, IFNAMSIZ);
      return {};
    case SIOCGIFINDEX:
      entry.ifr_ifindex = kLoopbackIndex;
      return {};
    case SIOCGIFFLAGS:
      entry.ifr_flags = kLoopbackFlags;
      return {};
    case SIOCGIFMTU:
      entry.ifr_mtu = kLoopbackMtu;
      return {};
    case SIOCGIFTXQLEN:
      entry.ifr_qlen = kLoopbackQueueLength;
      return {};
    case SIOCGIFMETRIC:
      entry.ifr_metric = 0;
      return {};
    case SIOCGIFMAP:
      entry.ifr_map = {};
      return {};
    case SIOCGIFHWADDR:
      entry.ifr_hwaddr = {.sa_family = ARPHRD_LOOPBACK};
      return {};
    case SIOCGIFADDR:
    case SIOCGIFDSTADDR:
      entry.ifr_addr = V4Sockaddr(INADDR_LOOPBACK);
      return {};
    case SIOCGIFNETMASK:
      entry.ifr_addr = V4Sockaddr(IN_CLASSA_NET);
      return {};
    case SIOCGIFBRDADDR:
      entry.ifr_addr = V4Sockaddr(INADDR_ANY);
      return {};
    case SIOCSIFFLAGS:
    case SIOCSIFADDR:
    case SIOCSIFNETMASK:
    case SIOCSIFMTU:
    case SIOCSIFHWADDR:
    case SIOCSIFNAME:
      return Errno{EPERM};
    default:
      return Errno{ENOTTY};
  }
}

}  // namespace

std::vector<InterfaceAddress> InterfaceAddresses() {
  std::vector<InterfaceAddress> addresses = {{LoopbackAddress(true), 8}};
  // With AI_ADDRCONFIG, glibc resolves names only for a family that has some other address.
  const bool online = supervisor::HasRules();
  if (online) addresses.push_back({kNameServer.address, 8});
  addresses.push_back({LoopbackAddress(false), 128});
  if (online) addresses.push_back({*IpAddress::Parse("fe80::1"), 64});
  return addresses;
}

Result<> InterfaceIoctl(GuestMemory& memory, unsigned request, GuestAddr argument) {
  if (request == SIOCGIFCONF) return ListInterfaces(memory, GuestPtr<ifconf>(argument));
  ifreq entry = {};
  if (Describe(request, entry).Is(ENOTTY)) return Errno{ENOTTY};
  entry = TRY(memory.Read(GuestPtr<ifreq>(argument)));
  const bool known =
      request == SIOCGIFNAME
          ? entry.ifr_ifindex == kLoopbackIndex
          : kLoopbackName == std::string_view(entry.ifr_name, strnlen(entry.ifr_name, IFNAMSIZ));
  if (!known) return Errno{ENODEV};
  TRY(Describe(request, entry));
  return memory.Write(GuestPtr<ifreq>(argument), entry);
}

}  // namespace kvmsbx
