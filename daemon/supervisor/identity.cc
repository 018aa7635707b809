#include "daemon/supervisor/identity.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "base/kernel_files.h"

namespace kvmsbx {
namespace {

// Above what systemd and shadow hand out. Adding the supervisor's pid gives each sandbox its own
// share of the kernel's per-user limits.
constexpr uint32_t kFirstMonitorId = 0x70000000;
// For root in a container, which has few ids.
constexpr uint32_t kNobody = 65534;

bool CanMap(uint32_t id) {
  const std::string map = ReadKernelFile("/proc/self/uid_map").value_or("");
  for (const absl::string_view line : absl::StrSplit(map, '\n', absl::SkipEmpty())) {
    char* rest = nullptr;
    const std::string terminated(line);
    const uint64_t first = strtoull(terminated.c_str(), &rest, 10);
    strtoull(rest, &rest, 10);
    if (id >= first && id - first < strtoull(rest, nullptr, 10)) return true;
  }
  return false;
}

absl::Status WriteMaps(absl::string_view process, absl::string_view uids, absl::string_view gids) {
  RETURN_IF_ERROR(WriteKernelFile(absl::StrCat("/proc/", process, "/uid_map"), uids));
  return WriteKernelFile(absl::StrCat("/proc/", process, "/gid_map"), gids);
}

// `owner` becomes `monitor`. The other ids below it stay, since nobody can write an unmapped file.
std::string MountMap(uint32_t owner, uint32_t monitor) {
  std::string map = absl::StrCat(owner, " ", monitor, " 1\n");
  const auto keep = [&](uint64_t first, uint64_t end) {
    if (first < end) absl::StrAppend(&map, first, " ", first, " ", end - first, "\n");
  };
  keep(0, std::min(owner, monitor));
  keep(uint64_t{owner} + 1, monitor);
  return map;
}

}  // namespace

absl::Status NoUserNamespaces() {
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot make a user namespace to confine the sandbox: ", strerror(errno),
      ". Check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone; on "
      "Ubuntu, install deploy/apparmor/kvmsbx; in a container, allow namespaces"));
}

absl::StatusOr<Identity> Identity::EnterNamespaces() {
  Identity identity;
  identity.uid_ = geteuid();
  identity.gid_ = getegid();
  if (identity.uid_ == 0) {
    for (const uint32_t id : {kFirstMonitorId + getpid(), kNobody}) {
      if (identity.separate_ || !CanMap(id)) continue;
      identity.separate_ = true;
      identity.uid_ = identity.gid_ = id;
    }
  }
  if (identity.separate_) {
    if (unshare(CLONE_NEWNS) != 0) return ErrnoStatus("cannot make a mount namespace as root");
  } else {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 ||
        !WriteKernelFile("/proc/self/setgroups", "deny").ok() ||
        !WriteMaps("self", absl::StrCat(identity.uid_, " ", identity.uid_, " 1"),
                   absl::StrCat(identity.gid_, " ", identity.gid_, " 1"))
             .ok()) {
      return NoUserNamespaces();
    }
  }
  if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) return NoUserNamespaces();
  return identity;
}

absl::Status Identity::MapMonitor(pid_t pid) const {
  return WriteMaps(absl::StrCat(pid), absl::StrCat("0 ", uid_, " 1"),
                   absl::StrCat("0 ", gid_, " 1"));
}

absl::StatusOr<int> Identity::IdMapping(uid_t owner, gid_t group) {
  UniqueFd& mapping = mappings_[{owner, group}];
  if (mapping.valid()) return mapping.get();
  // A namespace needs a process only until it has been opened.
  const auto child =
      static_cast<pid_t>(syscall(SYS_clone, CLONE_NEWUSER | CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
  if (child < 0) return NoUserNamespaces();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pause();
    _exit(0);
  }
  const absl::Cleanup end_child = [&] {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  };
  RETURN_IF_ERROR(WriteMaps(absl::StrCat(child), MountMap(owner, uid_), MountMap(group, gid_)));
  mapping.Reset(open(absl::StrCat("/proc/", child, "/ns/user").c_str(), O_RDONLY | O_CLOEXEC));
  if (!mapping.valid()) return ErrnoStatus("cannot open a user namespace");
  return mapping.get();
}

}  // namespace kvmsbx
