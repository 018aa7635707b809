#include "daemon/supervisor/cgroup.h"

#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/kernel_files.h"
#include "proto/cgroup_delegation.h"

namespace kvmsbx {
namespace {

constexpr int64_t kPeriodMicros = 100000;
// Threads of the monitor's own, beside one for each task.
constexpr uint64_t kSpareThreads = 256;

}  // namespace

absl::StatusOr<std::unique_ptr<Cgroup>> Cgroup::Enclose(pid_t pid) {
  const char* parent = getenv(kCgroupVariable);
  if (parent == nullptr || *parent == '\0') return nullptr;
  const std::string path = absl::StrCat(parent, "/sandbox-", getpid());
  if (mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) return ErrnoStatus(path);
  auto cgroup = std::make_unique<Cgroup>(path);
  RETURN_IF_ERROR(WriteKernelFile(path + "/cgroup.procs", absl::StrCat(pid)));
  // A kernel without swap has no such file.
  WriteKernelFile(path + "/memory.swap.max", "0").IgnoreError();
  return cgroup;
}

void Cgroup::Remove() const { rmdir(path_.c_str()); }

absl::Status Cgroup::SetLimits(const Limits& limits) const {
  const auto quota = static_cast<int64_t>(limits.cpus * kPeriodMicros);
  RETURN_IF_ERROR(
      WriteKernelFile(path_ + "/cpu.max",
                      absl::StrCat(quota > 0 ? absl::StrCat(quota) : "max", " ", kPeriodMicros)));
  RETURN_IF_ERROR(
      WriteKernelFile(path_ + "/pids.max",
                      absl::StrCat(std::min<uint64_t>(limits.tasks + kSpareThreads, 1 << 22))));
  return WriteKernelFile(path_ + "/memory.max",
                         limits.memory == kUnlimited ? "max" : absl::StrCat(limits.memory));
}

bool Cgroup::RanOutOfMemory() const {
  return NumberAfter(ReadKernelFile(path_ + "/memory.events").value_or(""), "oom_kill ") > 0;
}

}  // namespace kvmsbx
