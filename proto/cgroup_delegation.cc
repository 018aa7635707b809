#include "proto/cgroup_delegation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>

#include "base/kernel_files.h"

namespace kvmsbx {

absl::StatusOr<std::string> ClaimDelegatedCgroup() {
  if (const char* given = getenv(kCgroupVariable)) return given;
  const std::string membership = TRY_STATUS(ReadKernelFile("/proc/self/cgroup"));
  absl::string_view own = absl::StripAsciiWhitespace(membership);
  if (!absl::ConsumePrefix(&own, "0::")) return absl::NotFoundError("the host uses cgroup v1");
  const std::string path = absl::StrCat("/sys/fs/cgroup", own);
  if (TRY_STATUS(ReadKernelFile(path + "/cgroup.procs")) != absl::StrCat(getpid(), "\n")) {
    return absl::FailedPreconditionError(absl::StrCat(path, " is shared with other processes"));
  }
  const std::string controllers = TRY_STATUS(ReadKernelFile(path + "/cgroup.controllers"));
  const std::vector<std::string> names =
      absl::StrSplit(controllers, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  for (const char* needed : {"cpu", "memory", "pids"}) {
    if (std::find(names.begin(), names.end(), needed) != names.end()) continue;
    return absl::FailedPreconditionError(absl::StrCat(path, " has no ", needed, " controller"));
  }
  const std::string leaf = path + "/daemon";
  if (mkdir(leaf.c_str(), 0755) != 0 && errno != EEXIST) return ErrnoStatus(leaf);
  RETURN_IF_ERROR(WriteKernelFile(leaf + "/cgroup.procs", "0"));
  RETURN_IF_ERROR(WriteKernelFile(path + "/cgroup.subtree_control", "+cpu +memory +pids"));
  setenv(kCgroupVariable, path.c_str(), 1);
  return path;
}

}  // namespace kvmsbx
