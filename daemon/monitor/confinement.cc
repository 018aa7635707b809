#include "daemon/monitor/confinement.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>

#include "daemon/monitor/seccomp_filter.h"

namespace kvmsbx {
namespace {

absl::StatusOr<UniqueFd> NewDevpts() {
  const UniqueFd context(fsopen("devpts", FSOPEN_CLOEXEC));
  for (const auto& [key, value] :
       {std::pair("ptmxmode", "0666"), {"mode", "0600"}, {"max", "256"}}) {
    if (fsconfig(context.get(), FSCONFIG_SET_STRING, key, value, 0) != 0)
      return ErrnoStatus("devpts");
  }
  if (fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) {
    return ErrnoStatus("devpts");
  }
  UniqueFd devpts(fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
  if (!devpts.valid()) return ErrnoStatus("devpts");
  return devpts;
}

absl::Status RaiseLoopback() {
  const UniqueFd any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq loopback{{"lo"}};
  loopback.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  if (ioctl(any.get(), SIOCSIFFLAGS, &loopback) != 0) return ErrnoStatus("cannot raise loopback");
  return absl::OkStatus();
}

// The new root holds one thing: the list of this process's own descriptors, by which the Linux
// layer reopens files.
absl::Status EnterEmptyRoot() {
  const UniqueFd own_fds(open_tree(AT_FDCWD, "/proc/self/fd", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  constexpr unsigned long kInert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  if (!own_fds.valid() || mount("root", "/proc", "tmpfs", kInert, "mode=0555") != 0 ||
      chdir("/proc") != 0 || mkdir("proc", 0555) != 0 || mkdir("proc/self", 0555) != 0 ||
      mkdir("proc/self/fd", 0555) != 0 ||
      move_mount(own_fds.get(), "", AT_FDCWD, "proc/self/fd", MOVE_MOUNT_F_EMPTY_PATH) != 0 ||
      mount(nullptr, ".", nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | kInert, nullptr) != 0 ||
      syscall(SYS_pivot_root, ".", ".") != 0 || umount2(".", MNT_DETACH) != 0 || chdir("/") != 0) {
    return ErrnoStatus("cannot enter an empty root");
  }
  return absl::OkStatus();
}

absl::Status DropPrivilege() {
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; ++capability) {
  }
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) != 0 ||
      syscall(SYS_capset, &header, none) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) {
    return ErrnoStatus("cannot drop privilege");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UniqueFd> Confine() {
  // Anywhere else, what follows would take over the caller's own namespaces.
  if (getpid() != 1) return absl::FailedPreconditionError("only a supervisor can start a monitor");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  umask(0);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  sigprocmask(SIG_SETMASK, &no_signals, nullptr);

  UniqueFd devpts = TRY_STATUS(NewDevpts());
  RETURN_IF_ERROR(RaiseLoopback());
  RETURN_IF_ERROR(EnterEmptyRoot());
  RETURN_IF_ERROR(DropPrivilege());
  RETURN_IF_ERROR(InstallSeccompFilter());
  return devpts;
}

}  // namespace kvmsbx
