#include "daemon/linux/net/proc_net.h"

#include <absl/strings/str_format.h>
#include <linux/net.h>
#include <sys/un.h>

#include <algorithm>

#include "daemon/linux/net/interfaces.h"
#include "daemon/linux/net/socket.h"

namespace kvmsbx {
namespace {

// The address as 32-bit words in the machine's byte order, then the port.
std::string HexEndpoint(int family, const SocketAddress& address) {
  const std::string raw = BytesOf(address.storage);
  const bool v4 = family == AF_INET;
  const size_t start = v4 ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr);
  std::string text;
  for (size_t at = 0; at < (v4 ? sizeof(in_addr) : sizeof(in6_addr)); at += sizeof(uint32_t)) {
    absl::StrAppendFormat(&text, "%08X", *ValueOf<uint32_t>(raw.substr(start + at)));
  }
  return absl::StrFormat("%s:%04X", text, ntohs(ValueOf<sockaddr_in>(raw)->sin_port));
}

std::string InetTable(int family, int type) {
  std::string text =
      family == AF_INET
          ? "  sl  local_address rem_address   "
          : "  sl  local_address                         remote_address                        ";
  text += "st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode";
  text += type == SOCK_STREAM ? "\n" : " ref pointer drops\n";
  int line = 0;
  for (const auto& socket : Socket::All()) {
    if (socket->family() != family || socket->type() != type) continue;
    const SocketAddress local = socket->LocalAddress().value_or({});
    const Result<SocketAddress> peer = socket->PeerAddress();
    int state = peer.ok() ? TCP_ESTABLISHED : TCP_CLOSE;
    if (type == SOCK_STREAM) state = socket->GetOption({SOL_TCP, TCP_INFO}, 1).value_or("")[0];
    const bool unbound = ValueOf<sockaddr_in>(local.bytes()).value_or({}).sin_port == 0;
    if (unbound || (type == SOCK_STREAM && state == TCP_CLOSE)) continue;
    absl::StrAppendFormat(
        &text, "%4d: %s %s %02X 00000000:00000000 00:00000000 00000000 %5u %8d %u 1 %016d 0\n",
        line++, HexEndpoint(family, local), HexEndpoint(family, peer.value_or({})), state,
        socket->owner(), 0, socket->inode(), 0);
  }
  return text;
}

std::string UnixTable() {
  std::string text = "Num       RefCount Protocol Flags    Type St Inode Path\n";
  for (const auto& socket : Socket::All()) {
    if (socket->family() != AF_UNIX) continue;
    const SocketAddress local = *socket->LocalAddress();
    std::string name(local.bytes().substr(offsetof(sockaddr_un, sun_path)));
    if (!name.empty() && name[0] != '\0') name.pop_back();
    std::replace(name.begin(), name.end(), '\0', '@');
    absl::StrAppendFormat(&text, "%016d: 00000002 00000000 %08X %04X %02X %5u%s%s\n", 0,
                          socket->listening() ? __SO_ACCEPTCON : 0, socket->type(),
                          socket->PeerAddress().ok() ? SS_CONNECTED : SS_UNCONNECTED,
                          socket->inode(), name.empty() ? "" : " ", name);
  }
  return text;
}

std::string V6Addresses() {
  constexpr int kHostScope = 0x10;
  constexpr int kPermanent = 0x80;
  std::string text;
  for (const InterfaceAddress& entry : InterfaceAddresses()) {
    if (entry.address.IsV4()) continue;
    for (const uint8_t byte : entry.address.bytes) absl::StrAppendFormat(&text, "%02x", byte);
    absl::StrAppendFormat(&text, " %02x %02x %02x %02x %8s\n", kLoopbackIndex, entry.prefix_bits,
                          kHostScope, kPermanent, std::string(kLoopbackName));
  }
  return text;
}

}  // namespace

std::string ProcNetFile(std::string_view name) {
  const int family = name.ends_with('6') ? AF_INET6 : AF_INET;
  if (name.starts_with("tcp")) return InetTable(family, SOCK_STREAM);
  if (name.starts_with("udp")) return InetTable(family, SOCK_DGRAM);
  if (name == "unix") return UnixTable();
  if (name == "if_inet6") return V6Addresses();
  if (name == "route") {
    return "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n";
  }
  if (name == "dev") {  // Traffic is not counted.
    return "Inter-|   Receive                                                |  Transmit\n"
           " face |bytes    packets errs drop fifo frame compressed multicast"
           "|bytes    packets errs drop fifo colls carrier compressed\n"
           "    lo:       0       0    0    0    0     0          0         0"
           "        0       0    0    0    0     0       0          0\n";
  }
  return "";
}

}  // namespace kvmsbx
