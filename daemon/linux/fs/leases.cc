#include "daemon/linux/fs/leases.h"

#include <map>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/io_signals.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// The host has no event for the end of a lease.
constexpr Nanos kRetryInterval = 10 * kMillisecond;

ABSL_CONST_INIT absl::Mutex leases_mutex(absl::kConstInit);
// The type that each holder last knew of.
auto& leases ABSL_GUARDED_BY(leases_mutex) = *new std::map<const File*, int>;

void TellHoldersOfBreaks() {
  absl::MutexLock lock(&leases_mutex);
  for (auto& [file, type] : leases) {
    const int target = fcntl(file->host_fd(), F_GETLEASE);
    if (std::exchange(type, target) != target) SendIoSignal(*file, POLL_MSG);
  }
}

}  // namespace

Result<> SetLease(Task& task, File& file, int fd, int type) {
  if (!dynamic_cast<HostFile*>(&file)) return Errno{EINVAL};
  // A lease holds up whoever opens the file, outside the sandbox too, so it counts as writing.
  const std::shared_ptr<const Mount> mount = file.location().mount;
  if (!mount || !mount->writable ||
      (TRY(file.Stat(task)).st_uid != task.credentials().uid.filesystem &&
       !task.credentials().Can(CAP_LEASE))) {
    return Errno{EACCES};
  }
  absl::MutexLock lock(&leases_mutex);
  TRY(HostResult(fcntl(file.host_fd(), F_SETLEASE, type)));
  fcntl(file.host_fd(), F_SETOWN, 0);  // Or the host would signal the monitor.
  if (type == F_UNLCK) {
    leases.erase(&file);
    return {};
  }
  FileHooks::Set(file, FileHooks::kLease);
  leases[&file] = type;
  ClaimIoSignals(task, file, fd);
  return {};
}

Result<UniqueFd> ReopenPastLeases(Task& task, int host_fd, int host_flags, bool wait) {
  while (true) {
    Result<UniqueFd> fd = ReopenHost(host_fd, host_flags | O_NONBLOCK);
    if (!fd.Is(EAGAIN)) return fd;
    TellHoldersOfBreaks();
    if (!wait) return fd;
    const Result<> woken = task.Block(Deadline::After(kRetryInterval));
    if (!woken.Is(ETIMEDOUT)) TRY(woken);
  }
}

void ForgetLease(const File& file) {
  absl::MutexLock lock(&leases_mutex);
  leases.erase(&file);
}

}  // namespace kvmsbx
