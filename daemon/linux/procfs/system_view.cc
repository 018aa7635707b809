#include "daemon/linux/procfs/system_view.h"

#include <linux/magic.h>

#include "daemon/linux/dev/devices.h"
#include "daemon/linux/procfs/directories.h"

namespace kvmsbx {

std::vector<ViewEntry> SystemEntries(std::shared_ptr<PtyTable> ptys) {
  const auto tree = [](const char* path, long type, mode_t permissions, NodeSpec::Fill fill) {
    return ViewEntry{.path = path,
                     .kind = ViewEntry::Kind::kVirtual,
                     .writable = type != SYSFS_MAGIC,
                     .node = MakeTree(type, permissions, std::move(fill))};
  };
  return {
      tree("/proc", PROC_SUPER_MAGIC, 0555, ListProc),
      tree("/sys", SYSFS_MAGIC, 0555, ListSys),
      tree("/dev", TMPFS_MAGIC, 0755, [ptys](Listing& out) { ListDevices(out, ptys); }),
      tree("/dev/pts", DEVPTS_SUPER_MAGIC, 0755, [ptys](Listing& out) { ListPtys(out, ptys); }),
  };
}

}  // namespace kvmsbx
