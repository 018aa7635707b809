#include "daemon/linux/machine.h"

#include <absl/base/internal/cycleclock.h>
#include <absl/synchronization/notification.h>
#include <sys/mman.h>

#include "base/status.h"
#include "daemon/linux/memory/guarded_access.h"
#include "daemon/linux/task/host_costs.h"
#include "daemon/linux/task/host_thread.h"
#include "daemon/linux/time/clock.h"

namespace kvmsbx {

namespace {

// Hardware takes a fifth of this, which is not worth touching a program's code for.
constexpr Nanos kSlowSyscall = 500;

// On the pooled thread that will run the first task, so that the vCPU need not move.
absl::StatusOr<HostCosts> WarmUp(Machine& machine) {
  absl::StatusOr<HostCosts> costs = absl::ResourceExhaustedError("cannot start a thread");
  absl::Notification measured;
  const Result<> started = RunOnHostThread([&] {
    costs = HostCosts::Measure(machine);
    measured.Notify();
    // Abseil times the processor, for milliseconds, when a mutex is first contended.
    absl::base_internal::CycleClock::Frequency();
  });
  if (started.ok()) measured.WaitForNotification();
  return costs;
}

}  // namespace

Machine::Machine(std::unique_ptr<vcpu::Vm> vm)
    : vm_(std::move(vm)),
      frames_(vm_->memory()),
      mapped_files_(vm_->memory()),
      leaves_(vm_->tables()),
      scheduler_(*vm_),
      mailbox_(vm_->system().common(), scheduler_, [this] { frames_.Prepare(); }) {}

absl::StatusOr<std::unique_ptr<Machine>> Machine::Create(int kvm_fd, bool use_mailbox) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  InstallAccessGuard();
  InstallKickHandler();
  std::unique_ptr<Machine> machine(new Machine(TRY_STATUS(vcpu::Vm::Create(kvm_fd))));

  const vcpu::Vcpu* first = TRY_STATUS(machine->scheduler_.AddIdleVcpu());
  const uint64_t kilohertz = first->CounterKilohertz();
  StartClock(machine->vm_->system().common().clock, kilohertz, first->shares_host_counter());
  const HostCosts costs = TRY_STATUS(WarmUp(*machine));
  if (use_mailbox) machine->mailbox_.Enable(costs.exit);
  const vcpu::CpuFeatures& features = machine->vm_->features();
  vcpu::Common& common = machine->vm_->system().common();
  common.can_save_context = features.has_fsgsbase;
  common.wants_hot_sites =
      features.has_fsgsbase && features.has_bmi2 && costs.syscall > ToCycles(kSlowSyscall);

  const std::span<const uint8_t> vdso = vcpu::SystemArea::vdso();
  machine->vdso_.Reset(memfd_create("vdso", MFD_CLOEXEC));
  if (write(machine->vdso_.get(), vdso.data(), vdso.size()) != std::ssize(vdso)) {
    return ErrnoStatus("storing the vDSO");
  }
  return machine;
}

}  // namespace kvmsbx
