// /proc, /sys and /dev. They describe the sandbox, and read nothing from the host's.
#pragma once

#include <memory>
#include <vector>

#include "daemon/linux/fs/vfs.h"

namespace kvmsbx {

class PtyTable;

// For Vfs::Replace. /dev/shm is an empty directory, for the caller to cover with one of the host.
std::vector<ViewEntry> SystemEntries(std::shared_ptr<PtyTable> ptys);

}  // namespace kvmsbx
