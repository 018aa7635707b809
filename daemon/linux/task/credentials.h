// Who a task is inside the sandbox. None of these ids means anything to the host.
#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace kvmsbx {

struct Credentials {
  struct Ids {
    uint32_t real = 0, effective = 0, saved = 0, filesystem = 0;

    bool Holds(uint32_t id) const { return id == real || id == effective || id == saved; }
    bool AllAre(uint32_t id) const { return id == real && id == effective && id == saved; }
  };
  static constexpr uint64_t kAllCapabilities = (uint64_t{2} << CAP_LAST_CAP) - 1;

  // Every id set to `uid` and `gid`, with all capabilities if `uid` is 0.
  static Credentials For(uid_t uid, gid_t gid);

  bool Can(int capability) const { return (effective >> capability & 1) != 0; }
  // Whether `group` is the file system group or a supplementary one.
  bool InGroup(gid_t group) const;
  // Whether these may look inside a task that has `target`, as through /proc/PID/fd.
  bool MayInspect(const Credentials& target, bool dumpable) const;
  // No file has capabilities or an effective setuid bit here, so the program does not matter.
  Credentials AfterExec(bool no_new_privileges = false) const;

  Ids uid, gid;
  std::vector<gid_t> groups;  // Sorted.
  uint64_t effective = 0, permitted = 0, inheritable = 0, ambient = 0;
  uint64_t bounding = kAllCapabilities;
  unsigned securebits = 0;
};

}  // namespace kvmsbx
