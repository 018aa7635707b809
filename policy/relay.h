// What the two ends of a UDP relay agree on. A guest's datagrams to and from the outside cross the
// private loopback, each behind a header that names the peer.
#pragma once

#include "policy/firewall.h"

namespace kvmsbx {

struct RelayHeader {
  static constexpr uint64_t kMark = 0x9c1e'7b3d'52f0'a6e4;

  uint64_t mark = kMark;  // Tells it from a datagram that another guest socket sent.
  Endpoint peer;
  std::array<uint8_t, 6> padding = {};
};
static_assert(sizeof(RelayHeader) == 32);

inline constexpr size_t kMaxDatagramBytes = 65536;

// Where the supervisor answers DNS queries.
inline constexpr Endpoint kNameServer = {
    {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 53}}, 53};

}  // namespace kvmsbx
