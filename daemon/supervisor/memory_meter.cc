#include "daemon/supervisor/memory_meter.h"

#include <absl/strings/str_cat.h>
#include <dirent.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/kernel_files.h"
#include "daemon/supervisor/clock.h"
#include "daemon/supervisor/mounts.h"

namespace kvmsbx {
namespace {

// Counting takes no more than this share of the time.
constexpr int kCountsOneIn = 50;

}  // namespace

MemoryMeter::MemoryMeter(pid_t monitor) : proc_(absl::StrCat("/proc/", monitor)) {
  const UniqueFd sample(memfd_create("sample", MFD_CLOEXEC));
  if (struct stat status; fstat(sample.get(), &status) == 0) memfd_device_ = status.st_dev;
}

uint64_t MemoryMeter::Measure(uint64_t limit) {
  const std::string status = ReadKernelFile(proc_ + "/status").value_or("");
  uint64_t bytes = Mounter::ScratchBytes();
  for (const char* key : {"RssAnon:", "VmSwap:", "VmPTE:"})
    bytes += NumberAfter(status, key) * 1024;
  if (bytes + memfd_bytes_ > limit || Now() >= recount_at_) CountMemfds();
  return bytes + memfd_bytes_;
}

void MemoryMeter::CountMemfds() {
  const absl::Duration before = ReadClock(CLOCK_THREAD_CPUTIME_ID);
  memfd_bytes_ = 0;
  DIR* fds = opendir((proc_ + "/fd").c_str());
  if (fds == nullptr) return;
  std::set<ino_t> seen;
  while (const dirent* entry = readdir(fds)) {
    struct statx file;
    if (statx(dirfd(fds), entry->d_name, AT_STATX_DONT_SYNC, STATX_INO | STATX_BLOCKS, &file) ==
            0 &&
        makedev(file.stx_dev_major, file.stx_dev_minor) == memfd_device_ &&
        seen.insert(file.stx_ino).second) {
      memfd_bytes_ += file.stx_blocks * S_BLKSIZE;
    }
  }
  closedir(fds);
  recount_at_ = Now() + (ReadClock(CLOCK_THREAD_CPUTIME_ID) - before) * kCountsOneIn;
}

}  // namespace kvmsbx
