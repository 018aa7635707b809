// Calls by which a thread asks about or adjusts how it runs.
#include <asm/prctl.h>
#include <linux/membarrier.h>
#include <sys/prctl.h>

#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/capabilities.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

using Name = std::array<char, 16>;

Result<int64_t> ArchPrctl(Task& task, int option, GuestAddr argument) {
  if (option == ARCH_GET_CPUID) return 1;
  if (option == ARCH_SET_CPUID) return Errno{ENODEV};
  if (option < ARCH_SET_GS || option > ARCH_GET_GS) return Errno{EINVAL};
  if (option == ARCH_SET_GS) TRY(task.RequireOwnThread());
  vcpu::Registers& registers = task.runner().registers();
  uint64_t& base =
      option == ARCH_SET_FS || option == ARCH_GET_FS ? registers.fs_base : registers.gs_base;
  if (option == ARCH_GET_FS || option == ARCH_GET_GS) {
    TRY(task.memory().Write(GuestPtr<uint64_t>(argument), vcpu::IsSlotAddress(base) ? 0 : base));
  } else if (argument >= vcpu::kCanonicalTop - kPageSize) {
    return Errno{EPERM};
  } else {
    base = argument;
  }
  return 0;
}

Result<> SetName(Task& task, GuestPtr<char> from) {
  Result<std::string> name = task.memory().ReadString(from, sizeof(Name) - 1);
  if (name.Is(ENAMETOOLONG)) {
    name =
        std::string(TRY(task.memory().Read(from.As<std::array<char, sizeof(Name) - 1>>())).data(),
                    sizeof(Name) - 1);
  }
  absl::MutexLock lock(&tasks_mutex);
  task.name = TRY(std::move(name));
  return {};
}

// What the options that write to guest memory report.
struct Settings {
  Name name = {};
  int parent_death_signal = 0;
  int subreaper = 0;
};

Settings SettingsOf(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  Settings settings = {.parent_death_signal = task.process().parent_death_signal,
                       .subreaper = task.process().is_subreaper};
  task.name.copy(settings.name.data(), sizeof(Name) - 1);
  return settings;
}

// The options that only read or set a field. EOPNOTSUPP for any other.
Result<int64_t> FieldPrctl(Task& task, int option, uint64_t value, bool rest_zero) {
  Process& process = task.process();
  absl::MutexLock lock(&tasks_mutex);
  switch (option) {
    case PR_SET_PDEATHSIG:
      if (value > kMaxSignal) return Errno{EINVAL};
      process.parent_death_signal = static_cast<int>(value);
      return 0;
    case PR_GET_DUMPABLE:
      return process.dumpable;
    case PR_SET_DUMPABLE:
      if (value > 1) return Errno{EINVAL};
      process.dumpable = value == 1;
      return 0;
    case PR_SET_CHILD_SUBREAPER:
      process.is_subreaper = value != 0;
      return 0;
    case PR_GET_NO_NEW_PRIVS:
      if (value != 0 || !rest_zero) return Errno{EINVAL};
      return task.no_new_privileges;
    case PR_SET_NO_NEW_PRIVS:
      if (value != 1 || !rest_zero) return Errno{EINVAL};
      task.no_new_privileges = true;
      return 0;
    case PR_GET_TIMERSLACK:
      return task.state().timer_slack;
    case PR_SET_TIMERSLACK:
      task.state().timer_slack =
          value == 0 ? task.state().default_timer_slack : static_cast<Nanos>(value);
      return 0;
    case PR_GET_TIMING:
    case PR_GET_SECCOMP:
      return 0;
    case PR_SET_TIMING:
      return value == PR_TIMING_STATISTICAL ? Result<int64_t>(0) : Errno{EINVAL};
    default:
      return Errno{EOPNOTSUPP};
  }
}

Result<int64_t> Prctl(Task& task, int option, uint64_t a2, uint64_t a3, uint64_t a4, uint64_t a5) {
  GuestMemory& memory = task.memory();
  switch (option) {
    case PR_SET_NAME:
      TRY(SetName(task, GuestPtr<char>(a2)));
      return 0;
    case PR_GET_NAME:
      TRY(memory.Write(GuestPtr<Name>(a2), SettingsOf(task).name));
      return 0;
    case PR_GET_PDEATHSIG:
      TRY(memory.Write(GuestPtr<int>(a2), SettingsOf(task).parent_death_signal));
      return 0;
    case PR_GET_CHILD_SUBREAPER:
      TRY(memory.Write(GuestPtr<int>(a2), SettingsOf(task).subreaper));
      return 0;
    case PR_GET_TID_ADDRESS:
      TRY(memory.Write(GuestPtr<GuestAddr>(a2), task.state().clear_child_tid.address()));
      return 0;
    case PR_GET_TSC:
      TRY(memory.Write(GuestPtr<int>(a2), PR_TSC_ENABLE));
      return 0;
    case PR_GET_THP_DISABLE:
      if ((a2 | a3 | a4 | a5) != 0) return Errno{EINVAL};
      return task.space().no_huge_pages.load();
    case PR_SET_THP_DISABLE:
      if ((a3 | a4 | a5) != 0) return Errno{EINVAL};
      task.space().no_huge_pages = a2 != 0;
      return 0;
    default:
      Result<int64_t> result = FieldPrctl(task, option, a2, (a3 | a4 | a5) == 0);
      return result.Is(EOPNOTSUPP) ? CapabilityPrctl(task, option, a2, a3, a4, a5)
                                   : std::move(result);
  }
}

Result<> SchedYield(Task& /*task*/) {
  sched_yield();
  return {};
}

// The guest's processors are not the host's: a task is always on one that its mask allows.
Result<> Getcpu(Task& task, GuestPtr<unsigned> cpu_out, GuestPtr<unsigned> node_out) {
  unsigned cpu = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    int skip = task.tid() % CPU_COUNT(&task.affinity);
    while (!CPU_ISSET(cpu, &task.affinity) || skip-- > 0) ++cpu;
  }
  TRY(task.memory().WriteIfWanted(cpu_out, cpu));
  return task.memory().WriteIfWanted(node_out, 0);
}

Result<int> Membarrier(Task& task, int command, unsigned flags) {
  constexpr int kRegistrations = MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED |
                                 MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED |
                                 MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE;
  constexpr int kPrivate =
      MEMBARRIER_CMD_PRIVATE_EXPEDITED | MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE;
  constexpr int kAll =
      kRegistrations | kPrivate | MEMBARRIER_CMD_GLOBAL | MEMBARRIER_CMD_GLOBAL_EXPEDITED;
  if (flags != 0 || (command & ~kAll) != 0 || (command & (command - 1)) != 0) return Errno{EINVAL};
  if (command == MEMBARRIER_CMD_QUERY) return kAll;
  std::atomic<int>& registered = task.space().membarrier_registrations;
  if ((command & kRegistrations) != 0) {
    registered |= command;
    return 0;
  }
  // Each command's registration is the next bit up.
  if ((command & kPrivate) != 0 && (registered & command << 1) == 0) return Errno{EPERM};
  // Every vCPU is a thread of the monitor, and the host's interrupt takes it out of the guest.
  static const long ready = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0);
  if (ready != 0 || syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) != 0)
    return Errno{ENOSYS};
  return 0;
}

const SyscallFamily kFamily(
    "Processes and threads",
    {
        SYSCALL(arch_prctl, ArchPrctl)
            .UsesRegisters()
            .Partial("no CPUID faulting, AMX or shadow stacks"),
        SYSCALL(prctl, Prctl)
            .Partial("options for seccomp, ptrace, speculation and the memory map give EINVAL"),
        SYSCALL(sched_yield, SchedYield).OwnThread(),
        SYSCALL(getcpu, Getcpu)
            .Partial("a processor that the affinity mask allows, not the host's"),
        SYSCALL(membarrier, Membarrier).Partial("no rseq commands"),
        REFUSED(rseq, ENOSYS,
                "the host preempts a vCPU unseen, so a sequence could not be restarted"),
    });

}  // namespace
}  // namespace kvmsbx
