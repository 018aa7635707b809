#include "daemon/linux/task/credentials.h"

#include <linux/securebits.h>

#include <algorithm>

namespace kvmsbx {

Credentials Credentials::For(uid_t uid, gid_t gid) {
  Credentials credentials;
  credentials.uid = {uid, uid, uid, uid};
  credentials.gid = {gid, gid, gid, gid};
  if (uid == 0) credentials.effective = credentials.permitted = kAllCapabilities;
  return credentials;
}

bool Credentials::InGroup(gid_t group) const {
  return group == gid.filesystem || std::binary_search(groups.begin(), groups.end(), group);
}

bool Credentials::MayInspect(const Credentials& target, bool dumpable) const {
  if (Can(CAP_SYS_PTRACE)) return true;
  return dumpable && target.uid.AllAre(uid.filesystem) && target.gid.AllAre(gid.filesystem) &&
         (target.permitted & ~effective) == 0;
}

Credentials Credentials::AfterExec(bool no_new_privileges) const {
  Credentials next = *this;
  const bool root_is_special = (securebits & SECBIT_NOROOT) == 0;
  const bool root = root_is_special && (uid.effective == 0 || uid.real == 0);
  next.permitted = root ? bounding | inheritable : 0;
  if (no_new_privileges) next.permitted &= permitted;
  if (uid.effective != uid.real || gid.effective != gid.real) next.ambient = 0;
  next.permitted |= next.ambient;
  next.effective = root && uid.effective == 0 ? next.permitted : next.ambient;
  next.uid.saved = next.uid.filesystem = uid.effective;
  next.gid.saved = next.gid.filesystem = gid.effective;
  next.securebits &= ~SECBIT_KEEP_CAPS;
  return next;
}

}  // namespace kvmsbx
