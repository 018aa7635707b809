// What a monitor inherits from its supervisor, besides a pipe as stderr.
#pragma once

namespace kvmsbx {

enum MonitorFd : int {
  kControlFd = 3,  // Command in, Answer out.
  kNoticeFd,       // Notice out. Nothing comes in, and the end of that ends every guest process.
  kNetworkFd,      // To the supervisor's outside network.
  kKvmFd,
  kMonitorFdEnd,
};

// The monitor's one optional argument, which turns the mailbox off for comparisons.
inline constexpr char kExitsOnlyArgument[] = "--exits-only";

}  // namespace kvmsbx
