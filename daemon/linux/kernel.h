// The Linux that a sandbox's programs see. There is one in each monitor, and it is never destroyed.
#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "daemon/linux/host.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/process.h"

namespace kvmsbx {

class File;
class Machine;
class Vfs;

struct KernelOptions {
  UniqueFd kvm;         // /dev/kvm
  bool mailbox = true;  // Off, every call that leaves the guest is an exit.
};

struct SpawnRequest {
  // A name with no slash is looked up on the PATH of `environment`.
  std::string program;
  std::vector<std::string> arguments;  // With argv[0].
  std::vector<std::string> environment;
  std::string working_directory = "/";
  uid_t uid = 0;
  gid_t gid = 0;
  std::array<std::shared_ptr<File>, 3> stdio;
  // Runs as the new task, the leader of a new session, before its program is loaded: for example
  // to give it a controlling terminal.
  std::function<Result<>(Task&)> prepare;
};

// How many times the guest made each call, apart from those answered inside the guest.
struct CallCounts {
  std::array<std::atomic<uint64_t>, kSyscallCount> by_number = {};
  std::atomic<uint64_t> by_mailbox = 0;
  std::atomic<uint64_t> by_exit = 0;
  std::atomic<uint64_t> unsupported = 0;
};

// Rules on system calls, asked before each one that reaches the monitor.
class SyscallFilter {
 public:
  virtual ~SyscallFilter() = default;
  // An error is the call's result.
  virtual Result<> Check(Task& task, int number, const SyscallArgs& args) = 0;
  // Whether Check must see every such call, so that the guest stub may not answer it.
  virtual bool Watches(int number) const = 0;
};

struct UtsNames {
  std::string host = "kvmsbx";
  std::string domain = "(none)";
};

class Kernel {
 public:
  static constexpr char kRelease[] = "6.1.0-kvmsbx";
  static constexpr char kVersion[] = "#1 SMP";
  static constexpr pid_t kMaxPid = 4194304;

  // Makes the VM and its first vCPU.
  static absl::StatusOr<Kernel*> Create(KernelOptions options, Host& host);

  // Starts a program as a child of init. NotFound means that there is no such program,
  // PermissionDenied that it cannot be executed; the message names the cause.
  absl::StatusOr<pid_t> Spawn(SpawnRequest request);
  // Signals a process, or with a negative `pid` a group, from outside the sandbox.
  Result<> Signal(pid_t pid, int signal) ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // Kills every process and waits until they are gone. Spawn still works afterwards.
  void KillAll() ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // Runs `work` while no task is in the guest or inside a call. Blocked calls start over
  // afterwards.
  void WhilePaused(const std::function<void()>& work) ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // Only before the first Spawn or inside WhilePaused. Null removes the filter.
  void SetFilter(std::shared_ptr<SyscallFilter> filter) ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // Runs `work` on the calling thread, as a task that has a view of the files but no memory and is
  // in no list. WhilePaused does not wait for it.
  void RunAsTask(uid_t uid, gid_t gid, const std::function<void(Task&)>& work);
  SyscallFilter* filter() const { return filter_.get(); }

  Host& host() const { return host_; }
  Vfs& vfs() const { return *vfs_; }
  Machine& machine() const { return *machine_; }
  CallCounts& counts() { return counts_; }
  // The guest's processors are numbered from 0.
  int cpu_count() const { return cpu_count_; }
  // Of every process that has lived, without time spent spinning for the mailbox.
  ResourceUsage TotalUsage() const ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // Anonymous memory that the guests hold, counting shared pages once.
  uint64_t ResidentBytes() const;

  // Null if there is none. Zombies are found; exited threads are not, apart from leaders.
  Process* FindProcess(pid_t pid) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  Task* FindTask(pid_t tid) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  ProcessGroup* FindGroup(pid_t id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  std::map<pid_t, std::shared_ptr<Process>> processes ABSL_GUARDED_BY(tasks_mutex);
  std::map<pid_t, Task*> tasks ABSL_GUARDED_BY(tasks_mutex);
  std::map<pid_t, ProcessGroup*> groups ABSL_GUARDED_BY(tasks_mutex);
  pid_t last_pid ABSL_GUARDED_BY(tasks_mutex) = 1;
  ResourceUsage exited_usage ABSL_GUARDED_BY(tasks_mutex);
  UtsNames names ABSL_GUARDED_BY(tasks_mutex);

  // Limits, which may change at any time. Past `max_tasks`, clone gives EAGAIN. `memory_limit` is
  // the memory that the guest is told of; whoever sets it enforces it.
  std::atomic<size_t> max_tasks = 8192;
  std::atomic<uint64_t> memory_limit = uint64_t{4} << 30;
  // The ceiling of RLIMIT_NOFILE.
  std::atomic<uint64_t> max_open_files = 16384;

 private:
  Kernel(Host& host, std::unique_ptr<Machine> machine);

  Host& host_;
  const std::unique_ptr<Machine> machine_;
  const int cpu_count_;
  const std::unique_ptr<Vfs> vfs_;
  std::shared_ptr<SyscallFilter> filter_;
  CallCounts counts_;
};

}  // namespace kvmsbx
