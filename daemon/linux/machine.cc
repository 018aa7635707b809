#include "daemon/linux/machine.h"

#include <absl/base/internal/cycleclock.h>
#include <sys/mman.h>

#include "base/status.h"
#include "daemon/linux/memory/guarded_access.h"
#include "daemon/linux/task/host_thread.h"
#include "daemon/linux/time/clock.h"

namespace kvmsbx {

Machine::Machine(std::unique_ptr<vcpu::Vm> vm)
    : vm_(std::move(vm)),
      frames_(vm_->memory()),
      mapped_files_(vm_->memory()),
      scheduler_(*vm_),
      mailbox_(vm_->system().common(), scheduler_) {}

absl::StatusOr<std::unique_ptr<Machine>> Machine::Create(int kvm_fd, bool use_mailbox) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  InstallAccessGuard();
  InstallKickHandler();
  // Abseil times the processor, for milliseconds, when a mutex is first contended. Get it over
  // with.
  (void)RunOnHostThread([] { absl::base_internal::CycleClock::Frequency(); });
  std::unique_ptr<Machine> machine(new Machine(TRY_STATUS(vcpu::Vm::Create(kvm_fd))));

  const vcpu::Vcpu* first = TRY_STATUS(machine->scheduler_.AddIdleVcpu());
  const uint64_t kilohertz = first->CounterKilohertz();
  StartClock(machine->vm_->system().common().clock, kilohertz, first->shares_host_counter());
  if (use_mailbox) machine->mailbox_.Enable();

  const std::span<const uint8_t> vdso = vcpu::SystemArea::vdso();
  machine->vdso_.Reset(memfd_create("vdso", MFD_CLOEXEC));
  if (write(machine->vdso_.get(), vdso.data(), vdso.size()) != std::ssize(vdso)) {
    return ErrnoStatus("storing the vDSO");
  }
  return machine;
}

}  // namespace kvmsbx
