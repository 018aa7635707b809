// Calls that reach into another process.
#include <linux/kcmp.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"
#include "daemon/linux/task/pidfd.h"

namespace kvmsbx {
namespace {

Result<TaskResources> ResourcesOf(Task& caller, pid_t tid) {
  absl::MutexLock lock(&tasks_mutex);
  const Task* task = TRY(InspectableTask(caller, tid));
  if (!task->resources().space) return Errno{ESRCH};
  return task->resources();
}

Result<int> PidfdOpen(Task& task, pid_t pid, int flags) {
  if (pid <= 0 || (flags & ~O_NONBLOCK) != 0) return Errno{EINVAL};
  std::shared_ptr<Process> process;
  {
    absl::MutexLock lock(&tasks_mutex);
    process = TRY(ProcessOrSelf(task, pid))->shared_from_this();
  }
  if (process->pid() != pid) return Errno{EINVAL};
  return task.files().Add(task, TRY(PidFile::Create(process, flags)), /*close_on_exec=*/true);
}

Result<int> PidfdGetfd(Task& task, int pidfd, int fd, unsigned flags) {
  if (flags != 0) return Errno{EINVAL};
  const pid_t pid = TRY(task.files().GetAs<PidFile>(pidfd, EBADF))->process().pid();
  return task.files().Add(task, TRY(TRY(ResourcesOf(task, pid)).files->GetAny(fd)), true);
}

template <bool to_remote>
Result<size_t> ProcessVm(Task& task, pid_t pid, GuestPtr<GuestRange> local_iovecs,
                         size_t local_count, GuestPtr<GuestRange> remote_iovecs,
                         size_t remote_count, uint64_t flags) {
  if (flags != 0) return Errno{EINVAL};
  const std::vector<GuestRange> local_ranges =
      TRY(ReadIovecs(task.memory(), local_iovecs, local_count));
  const std::vector<GuestRange> remote_ranges =
      TRY(ReadIovecs(task.memory(), remote_iovecs, remote_count));
  const IoBuffer local(task.memory(), local_ranges);
  if (local.size() == 0) return 0;
  const TaskResources other = TRY(ResourcesOf(task, pid));
  const IoBuffer remote(*other.space, remote_ranges);
  const IoBuffer& from = to_remote ? local : remote;
  const IoBuffer& to = to_remote ? remote : local;

  const size_t size = std::min(local.size(), remote.size());
  size_t done = 0;
  while (done < size) {
    char page[kPageSize];
    Result<size_t> moved = from.Take(page, std::min(sizeof page, size - done), done);
    if (moved.ok()) moved = to.Fill(page, *moved, done);
    if (moved.value_or(0) == 0) return done > 0 ? Result<size_t>(done) : Errno{EFAULT};
    done += *moved;
  }
  return done;
}

// The object that kcmp compares. Only its address is used.
Result<const void*> Identity(Task& caller, pid_t tid, int type, int fd) {
  const TaskResources resources = TRY(ResourcesOf(caller, tid));
  if (type == KCMP_FILE) return TRY(resources.files->GetAny(fd)).get();
  if (type == KCMP_VM) return resources.space.get();
  if (type == KCMP_FILES) return resources.files.get();
  if (type == KCMP_FS) return resources.fs.get();
  if (type != KCMP_SIGHAND) return Errno{type < 0 || type >= KCMP_TYPES ? EINVAL : EOPNOTSUPP};
  absl::MutexLock lock(&tasks_mutex);
  return TRY(InspectableTask(caller, tid))->process().actions.get();
}

Result<int> Kcmp(Task& task, pid_t first, pid_t second, int type, int first_fd, int second_fd) {
  constexpr int kUnordered = 3;  // An order would tell of the monitor's addresses.
  TRY(ResourcesOf(task, second));
  return TRY(Identity(task, first, type, first_fd)) == TRY(Identity(task, second, type, second_fd))
             ? 0
             : kUnordered;
}

const SyscallFamily kFamily(
    "Processes and threads",
    {
        SYSCALL(pidfd_open, PidfdOpen),
        SYSCALL(pidfd_getfd, PidfdGetfd),
        SYSCALL(process_vm_readv, ProcessVm<false>),
        SYSCALL(process_vm_writev, ProcessVm<true>),
        SYSCALL(kcmp, Kcmp)
            .Partial("unequal objects have no order; no KCMP_IO, SYSVSEM or EPOLL_TFD"),
    });

}  // namespace
}  // namespace kvmsbx
