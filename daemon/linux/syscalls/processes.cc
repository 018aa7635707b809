#include <climits>

#include "daemon/linux/exec/exec.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/clone.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxArgumentSize = 32 * kPageSize;

Result<pid_t> Clone(Task& task, uint32_t flags, GuestAddr stack, GuestAddr parent_tid,
                    GuestAddr child_tid, GuestAddr tls) {
  if (((flags & CLONE_PIDFD) != 0 && (flags & CLONE_PARENT_SETTID) != 0) ||
      (flags & CSIGNAL) > kMaxSignal) {
    return Errno{EINVAL};
  }
  return CloneTask(task, {.flags = flags & ~uint32_t{CSIGNAL},
                          .pidfd = parent_tid,
                          .child_tid = child_tid,
                          .parent_tid = parent_tid,
                          .exit_signal = flags & CSIGNAL,
                          .stack = stack,
                          .tls = tls});
}

Result<pid_t> Clone3(Task& task, GuestAddr from, size_t size) {
  if (size > kPageSize) return Errno{E2BIG};
  if (size < CLONE_ARGS_SIZE_VER0) return Errno{EINVAL};
  clone_args args = {};
  const size_t known = std::min(size, sizeof args);
  for (const char extra :
       TRY(task.memory().ReadArray(GuestPtr<char>(from + known), size - known))) {
    if (extra != 0) return Errno{E2BIG};
  }
  TRY(task.memory().ReadBytes(from, &args, known));
  constexpr uint64_t kKnownFlags =
      (0xffff'ffff & ~(CLONE_DETACHED | CSIGNAL)) | CLONE_NEWTIME | CLONE_CLEAR_SIGHAND;
  if ((args.flags & ~kKnownFlags) != 0 || args.exit_signal > kMaxSignal ||
      ((args.flags & (CLONE_THREAD | CLONE_PARENT)) != 0 && args.exit_signal != 0) ||
      (args.stack == 0) != (args.stack_size == 0) ||
      (args.set_tid == 0) != (args.set_tid_size == 0)) {
    return Errno{EINVAL};
  }
  if (args.set_tid != 0) return Errno{EPERM};
  args.stack += args.stack_size;
  return CloneTask(task, args);
}

Result<pid_t> Fork(Task& task) { return CloneTask(task, {.exit_signal = SIGCHLD}); }

Result<pid_t> Vfork(Task& task) {
  return CloneTask(task, {.flags = CLONE_VM | CLONE_VFORK, .exit_signal = SIGCHLD});
}

Result<> Unshare(Task& task, uint64_t flags) {
  constexpr uint64_t kOnlyIfAlone = CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
  constexpr uint64_t kOwn = kOnlyIfAlone | CLONE_FILES | CLONE_FS | CLONE_SYSVSEM;
  if ((flags & ~(kOwn | kNamespaceFlags)) != 0) return Errno{EINVAL};
  if ((flags & kNamespaceFlags) != 0) return Errno{EPERM};
  if ((flags & kOnlyIfAlone) != 0 && task.resources().space.use_count() > 1) return Errno{EINVAL};
  TaskResources resources = task.resources();
  // One reference is the copy just made.
  if ((flags & CLONE_FILES) != 0 && resources.files.use_count() > 2) {
    resources.files = resources.files->Clone();
  }
  if ((flags & CLONE_FS) != 0) resources.fs = resources.fs->Clone();
  task.SetResources(std::move(resources));
  return {};
}

Result<std::vector<std::string>> ReadStrings(Task& task, GuestPtr<GuestPtr<char>> list,
                                             size_t& room) {
  std::vector<std::string> strings;
  for (; list; list = list + 1) {
    const GuestPtr<char> next = TRY(task.memory().Read(list));
    if (!next) break;
    Result<std::string> text = task.memory().ReadString(next, kMaxArgumentSize);
    if (text.Is(ENAMETOOLONG)) return Errno{E2BIG};
    const size_t size = strings.emplace_back(TRY(std::move(text))).size() + 1 + sizeof next;
    if (size > room) return Errno{E2BIG};
    room -= size;
  }
  return strings;
}

Result<> Execveat(Task& task, int dirfd, GuestPtr<char> path, GuestPtr<GuestPtr<char>> arguments,
                  GuestPtr<GuestPtr<char>> environment, int flags) {
  if ((flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)) != 0) return Errno{EINVAL};
  size_t room = ArgumentLimit(task);
  ExecRequest request = {.dirfd = dirfd, .at_flags = flags};
  request.path = TRY(task.memory().ReadString(path, PATH_MAX));
  request.arguments = TRY(ReadStrings(task, arguments, room));
  request.environment = TRY(ReadStrings(task, environment, room));
  return Execute(task, std::move(request));
}

Result<> Execve(Task& task, GuestPtr<char> path, GuestPtr<GuestPtr<char>> arguments,
                GuestPtr<GuestPtr<char>> environment) {
  return Execveat(task, AT_FDCWD, path, arguments, environment, 0);
}

Result<> Exit(Task& task, uint8_t code) {
  task.runner().Exit(code << 8);
  return {};
}

Result<> ExitGroup(Task& task, uint8_t code) {
  KillProcess(task, code << 8);
  return {};
}

Result<pid_t> SetTidAddress(Task& task, GuestPtr<uint32_t> word) {
  task.state().clear_child_tid = word;
  return task.tid();
}

Result<pid_t> Getpid(Task& task) { return task.pid(); }
Result<pid_t> Gettid(Task& task) { return task.tid(); }

Result<pid_t> Getppid(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  return task.process().parent->pid();
}

constexpr char kNoNamespaces[] = "new namespaces give EPERM";

const SyscallFamily kFamily("Processes and threads",
                            {
                                SYSCALL(clone, Clone).UsesRegisters().Partial(kNoNamespaces),
                                SYSCALL(clone3, Clone3)
                                    .UsesRegisters()
                                    .Partial("new namespaces and chosen pids give EPERM"),
                                SYSCALL(fork, Fork).UsesRegisters(),
                                SYSCALL(vfork, Vfork).OwnThread(),
                                SYSCALL(unshare, Unshare).Partial(kNoNamespaces),
                                SYSCALL(execve, Execve)
                                    .OwnThread()
                                    .Partial("x86-64 programs only; setuid bits have no effect"),
                                SYSCALL(execveat, Execveat).OwnThread().Partial("as execve"),
                                SYSCALL(exit, Exit).OwnThread(),
                                SYSCALL(exit_group, ExitGroup).OwnThread(),
                                SYSCALL(set_tid_address, SetTidAddress),
                                SYSCALL(getpid, Getpid),
                                SYSCALL(gettid, Gettid),
                                SYSCALL(getppid, Getppid),
                            });

}  // namespace
}  // namespace kvmsbx
