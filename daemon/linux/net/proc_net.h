// The files of /proc/net.
#pragma once

#include <string>
#include <string_view>

namespace kvmsbx {

inline constexpr std::string_view kProcNetFiles[] = {
    "dev", "if_inet6", "ipv6_route", "route", "tcp", "tcp6", "udp", "udp6", "unix"};

// The text of one of kProcNetFiles. Hold no lock.
std::string ProcNetFile(std::string_view name);

}  // namespace kvmsbx
