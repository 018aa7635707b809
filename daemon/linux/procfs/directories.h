// The parts of /proc and /sys that have a source file each.
#pragma once

#include "daemon/linux/procfs/tree.h"

namespace kvmsbx {

void ListProc(Listing& out);
// The numbered directories of /proc, and the links `self` and `thread-self`.
void ListProcesses(Listing& out);
// /proc/PID/ns
void ListNamespaces(Listing& out);
// /proc/sys
void ListSettings(Listing& out);
// /proc/net
void ListNetwork(Listing& out);
void ListSys(Listing& out);
// /proc/config.gz
Result<std::string> PackedFeatures(Task& reader);

// The pid that an open /proc/PID stands for, as a pidfd would. EBADF for any other file, and ESRCH
// once the process has been reaped.
Result<pid_t> PidOfDirectory(Task& task, File& file);

}  // namespace kvmsbx
