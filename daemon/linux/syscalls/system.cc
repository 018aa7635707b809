// What the machine says of itself.
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <cstring>

#include "daemon/linux/dev/byte_sources.h"
#include "daemon/linux/fs/attributes.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/system_state.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr uint32_t kQueryPersonality = 0xffffffff;

Result<> Uname(Task& task, GuestPtr<utsname> out) {
  utsname names = {.sysname = "Linux", .machine = "x86_64"};
  std::string_view(Kernel::kRelease).copy(names.release, sizeof names.release - 1);
  std::string_view(Kernel::kVersion).copy(names.version, sizeof names.version - 1);
  {
    absl::MutexLock lock(&tasks_mutex);
    task.kernel().names.host.copy(names.nodename, sizeof names.nodename - 1);
    task.kernel().names.domain.copy(names.domainname, sizeof names.domainname - 1);
  }
  return task.memory().Write(out, names);
}

template <std::string UtsNames::*field>
Result<> SetName(Task& task, GuestPtr<char> in, unsigned size) {
  if (!task.credentials().Can(CAP_SYS_ADMIN)) return Errno{EPERM};
  if (size > HOST_NAME_MAX) return Errno{EINVAL};
  const std::vector<char> name = TRY(task.memory().ReadArray(in, size));
  absl::MutexLock lock(&tasks_mutex);
  (task.kernel().names.*field).assign(name.begin(), name.end());
  return {};
}

Result<> Sysinfo(Task& task, GuestPtr<struct sysinfo> out) {
  const SystemMemory memory = SystemMemory::Of(task.kernel());
  struct sysinfo info;
  memset(&info, 0, sizeof info);  // Its padding must not show the monitor's stack.
  info.uptime = (Uptime() + kSecond - 1) / kSecond;
  info.totalram = memory.total;
  info.freeram = memory.free;
  info.mem_unit = 1;
  {
    absl::MutexLock lock(&tasks_mutex);
    info.procs = static_cast<uint16_t>(task.kernel().tasks.size());
  }
  return task.memory().Write(out, info);
}

Result<size_t> Getrandom(Task& task, GuestAddr out, size_t size, unsigned flags) {
  constexpr unsigned kContradiction = GRND_RANDOM | GRND_INSECURE;
  if ((flags & ~(GRND_NONBLOCK | kContradiction)) || (flags & kContradiction) == kContradiction) {
    return Errno{EINVAL};
  }
  const GuestRange buffer = {out, std::min(size, kMaxTransfer)};
  return FillRandom(task, IoBuffer(task.memory(), {&buffer, 1}));
}

Result<uint32_t> Personality(Task& task, uint32_t next) {
  absl::MutexLock lock(&tasks_mutex);
  uint32_t& personality = task.tuning.personality;
  return next == kQueryPersonality ? personality : std::exchange(personality, next);
}

// The sandbox has no kernel, and so its log is always empty.
Result<int> Syslog(Task& task, int action, GuestAddr buffer, int size) {
  enum { kClose, kOpen, kRead, kReadAll, kReadClear, kConsoleLevel = 8, kBufferSize = 10 };
  constexpr int kMaxLevel = 8;
  if (action != kReadAll && action != kBufferSize && !task.credentials().Can(CAP_SYSLOG)) {
    return Errno{EPERM};
  }
  if (action < kClose || action > kBufferSize) return Errno{EINVAL};
  if (action == kConsoleLevel && (size < 1 || size > kMaxLevel)) return Errno{EINVAL};
  if (action >= kRead && action <= kReadClear && (buffer == 0 || size < 0)) return Errno{EINVAL};
  while (action == kRead && size > 0) TRY(task.Block());
  return 0;
}

Result<size_t> Sysfs(Task& task, int option, uint64_t first, GuestAddr out) {
  enum { kIndexOfName = 1, kNameOfIndex, kCount };
  const size_t count = std::size(kFilesystemNames);
  if (option == kCount) return count;
  if (option == kNameOfIndex && static_cast<unsigned>(first) < count) {
    const char* name = kFilesystemNames[static_cast<unsigned>(first)];
    TRY(task.memory().WriteBytes(out, name, strlen(name) + 1));
    return 0;
  }
  if (option == kIndexOfName) {
    const std::string name = TRY(task.memory().ReadString(GuestPtr<char>(first), PATH_MAX));
    for (size_t index = 0; index < count; ++index) {
      if (name == kFilesystemNames[index]) return index;
    }
  }
  return Errno{EINVAL};
}

// Linux's struct ustat, which glibc no longer declares.
struct FreeSpace {
  int32_t blocks;
  uint32_t padding;
  uint64_t inodes;
  char names[16];
};

Result<> Ustat(Task& task, unsigned device, GuestPtr<FreeSpace> out) {
  for (const MountInfo& mount : task.kernel().vfs().Mounts()) {
    const Result<std::shared_ptr<File>> root = OpenAt(task, AT_FDCWD, mount.path, O_PATH);
    if (!root.ok() || TRY((*root)->Stat(task)).st_dev != device) continue;
    const FilesystemStatus status = TRY(StatFilesystem((*root)->location()));
    return task.memory().Write(
        out, {.blocks = static_cast<int32_t>(status.f_bfree), .inodes = status.f_ffree});
  }
  return Errno{EINVAL};
}

const SyscallFamily kFamily(
    "System information",
    {
        SYSCALL(uname, Uname),
        SYSCALL(sethostname, SetName<&UtsNames::host>),
        SYSCALL(setdomainname, SetName<&UtsNames::domain>),
        SYSCALL(sysinfo, Sysinfo).Partial("load averages are zero"),
        SYSCALL(sysfs, Sysfs),
        SYSCALL(ustat, Ustat),
        SYSCALL(getrandom, Getrandom),
        SYSCALL(personality, Personality)
            .Partial("only ADDR_NO_RANDOMIZE and STICKY_TIMEOUTS take effect"),
        SYSCALL(syslog, Syslog).Partial("the log is always empty"),
    });

}  // namespace
}  // namespace kvmsbx
