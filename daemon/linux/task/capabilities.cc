#include "daemon/linux/task/capabilities.h"

#include <linux/securebits.h>
#include <sys/prctl.h>

#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr uint64_t Bit(uint64_t capability) { return uint64_t{1} << capability; }

constexpr uint64_t kFileCapabilities =
    Bit(CAP_CHOWN) | Bit(CAP_MKNOD) | Bit(CAP_DAC_OVERRIDE) | Bit(CAP_DAC_READ_SEARCH) |
    Bit(CAP_FOWNER) | Bit(CAP_FSETID) | Bit(CAP_MAC_OVERRIDE) | Bit(CAP_LINUX_IMMUTABLE);

Result<uint64_t> CapabilityBit(uint64_t capability) {
  if (capability > CAP_LAST_CAP) return Errno{EINVAL};
  return Bit(capability);
}

Result<> SetSecurebits(Credentials& next, uint64_t bits) {
  const uint64_t locks = next.securebits & SECURE_ALL_LOCKS;
  // Each lock is the bit above the one that it locks.
  const bool breaks_lock = ((locks >> 1) & (next.securebits ^ bits)) != 0 || (locks & ~bits) != 0;
  const bool unknown = (bits & ~uint64_t{SECURE_ALL_LOCKS | SECURE_ALL_BITS}) != 0;
  if (breaks_lock || unknown || !next.Can(CAP_SETPCAP)) return Errno{EPERM};
  next.securebits = static_cast<unsigned>(bits);
  return {};
}

Result<> ChangeAmbient(Credentials& next, uint64_t operation, uint64_t capability) {
  const uint64_t bit = TRY(CapabilityBit(capability));
  switch (operation) {
    case PR_CAP_AMBIENT_CLEAR_ALL:
      if (capability != 0) return Errno{EINVAL};
      next.ambient = 0;
      return {};
    case PR_CAP_AMBIENT_LOWER:
      next.ambient &= ~bit;
      return {};
    case PR_CAP_AMBIENT_RAISE:
      if ((next.permitted & next.inheritable & bit) == 0) return Errno{EPERM};
      if (next.securebits & SECBIT_NO_CAP_AMBIENT_RAISE) return Errno{EPERM};
      next.ambient |= bit;
      return {};
    default:
      return Errno{EINVAL};
  }
}

}  // namespace

void FollowUserChange(const Credentials::Ids& old, Credentials& next) {
  if (next.securebits & SECBIT_NO_SETUID_FIXUP) return;
  if (old.Holds(0) && !next.uid.Holds(0)) {
    if (!(next.securebits & SECBIT_KEEP_CAPS)) next.permitted = next.effective = 0;
    next.ambient = 0;
  }
  if (old.effective == 0 && next.uid.effective != 0) next.effective = 0;
  if (old.effective != 0 && next.uid.effective == 0) next.effective = next.permitted;
}

void FollowFilesystemUserChange(uint32_t old, Credentials& next) {
  if (next.securebits & SECBIT_NO_SETUID_FIXUP) return;
  if (old == 0 && next.uid.filesystem != 0) next.effective &= ~kFileCapabilities;
  if (old != 0 && next.uid.filesystem == 0) next.effective |= next.permitted & kFileCapabilities;
}

Result<int64_t> CapabilityPrctl(Task& task, int option, uint64_t a2, uint64_t a3, uint64_t a4,
                                uint64_t a5) {
  Credentials next = task.credentials();
  switch (option) {
    case PR_CAPBSET_READ:
      return (next.bounding & TRY(CapabilityBit(a2))) != 0;
    case PR_GET_SECUREBITS:
      return next.securebits;
    case PR_GET_KEEPCAPS:
      return (next.securebits & SECBIT_KEEP_CAPS) != 0;
    case PR_CAPBSET_DROP:
      if (!next.Can(CAP_SETPCAP)) return Errno{EPERM};
      next.bounding &= ~TRY(CapabilityBit(a2));
      break;
    case PR_SET_SECUREBITS:
      TRY(SetSecurebits(next, a2));
      break;
    case PR_SET_KEEPCAPS:
      if (a2 > 1) return Errno{EINVAL};
      if (next.securebits & SECBIT_KEEP_CAPS_LOCKED) return Errno{EPERM};
      next.securebits = (next.securebits & ~SECBIT_KEEP_CAPS) | (a2 ? SECBIT_KEEP_CAPS : 0);
      break;
    case PR_CAP_AMBIENT:
      if (a4 != 0 || a5 != 0) return Errno{EINVAL};
      if (a2 == PR_CAP_AMBIENT_IS_SET) return (next.ambient & TRY(CapabilityBit(a3))) != 0;
      TRY(ChangeAmbient(next, a2, a3));
      break;
    default:
      return Errno{EINVAL};
  }
  task.SetCredentials(std::move(next));
  return 0;
}

}  // namespace kvmsbx
