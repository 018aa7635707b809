#include "daemon/linux/kernel.h"

#include "base/status.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/machine.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/host_thread.h"
#include "daemon/linux/task/process_group.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

template <typename Map>
auto* Lookup(const Map& map, pid_t id) {
  const auto found = map.find(id);
  return found == map.end() ? nullptr : &*found->second;
}

}  // namespace

Kernel::Kernel(Host& host, std::unique_ptr<Machine> machine)
    : host_(host),
      machine_(std::move(machine)),
      cpu_count_(CPU_COUNT(&HostCpus())),
      vfs_(std::make_unique<Vfs>()) {}

absl::StatusOr<Kernel*> Kernel::Create(KernelOptions options, Host& host) {
  auto* kernel = new Kernel(host, TRY_STATUS(Machine::Create(options.kvm.get(), options.mailbox)));
  kernel->SetFilter(nullptr);
  auto init = std::make_shared<Process>(*kernel, 1);
  absl::MutexLock lock(&tasks_mutex);
  kernel->processes[1] = init;
  StartSession(*init);
  return kernel;
}

Process* Kernel::FindProcess(pid_t pid) const { return Lookup(processes, pid); }
Task* Kernel::FindTask(pid_t tid) const { return Lookup(tasks, tid); }
ProcessGroup* Kernel::FindGroup(pid_t id) const { return Lookup(groups, id); }

Result<> Kernel::Signal(pid_t pid, int signal) {
  if (signal < 1 || signal > kMaxSignal) return Errno{EINVAL};
  const siginfo_t info = UserSignal(signal, SI_USER, 0, 0);
  absl::MutexLock lock(&tasks_mutex);
  if (Process* process = FindProcess(pid)) return process->SendSignal(info);
  ProcessGroup* group = pid < 0 && pid >= -kMaxPid ? FindGroup(-pid) : nullptr;
  if (group == nullptr) return Errno{ESRCH};
  group->SendSignal(info);
  return {};
}

void Kernel::KillAll() {
  absl::MutexLock lock(&tasks_mutex);
  for (const auto& [pid, process] : processes) EndProcess(*process, SIGKILL);
  machine_->pause().WaitForNoTasks();
}

void Kernel::WhilePaused(const std::function<void()>& work) { machine_->pause().Run(*this, work); }

void Kernel::SetFilter(std::shared_ptr<SyscallFilter> filter) {
  filter_ = std::move(filter);
  vcpu::Common& common = machine_->vm().system().common();
  for (size_t word = 0; word < kSyscallCount / 64; ++word) {
    uint64_t watched = 0, exit_only = 0, context = 0;
    for (size_t bit = 0; bit < 64; ++bit) {
      const size_t number = word * 64 + bit;
      if (filter_ && filter_->Watches(static_cast<int>(number))) watched |= uint64_t{1} << bit;
      if (SyscallTable()[number].own_thread) exit_only |= uint64_t{1} << bit;
      if (SyscallTable()[number].uses_registers) context |= uint64_t{1} << bit;
    }
    common.watched_calls[word] = watched;
    common.exit_only_calls[word] = exit_only;
    common.context_calls[word] = context;
  }
}

void Kernel::RunAsTask(uid_t uid, gid_t gid, const std::function<void(Task&)>& work) {
  auto task = std::make_shared<Task>(std::make_shared<Process>(*this, 1), 1,
                                     std::make_shared<Credentials>(Credentials::For(uid, gid)));
  task->SetResources({.files = std::make_shared<FdTable>(), .fs = vfs_->NewContext()});
  task->runner().AdoptCallingThread();
  work(*task);
}

ResourceUsage Kernel::TotalUsage() const {
  absl::MutexLock lock(&tasks_mutex);
  ResourceUsage total = exited_usage;
  for (const auto& [pid, process] : processes) {
    for (const Task* task : process->tasks) total += task->Usage();
  }
  return total;
}

uint64_t Kernel::ResidentBytes() const { return machine_->frames().used_bytes(); }

}  // namespace kvmsbx
