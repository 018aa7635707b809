#include "vcpu/vm.h"

#include <absl/strings/str_cat.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/status.h"

namespace kvmsbx::vcpu {

absl::StatusOr<std::unique_ptr<Vm>> Vm::Create(int kvm_fd) {
  if (ioctl(kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION) {
    return absl::FailedPreconditionError("/dev/kvm is not a KVM device");
  }
  for (const auto& [capability, name] : {std::pair{KVM_CAP_SYNC_REGS, "KVM_CAP_SYNC_REGS"},
                                         {KVM_CAP_IMMEDIATE_EXIT, "KVM_CAP_IMMEDIATE_EXIT"}}) {
    if (ioctl(kvm_fd, KVM_CHECK_EXTENSION, capability) <= 0) {
      return absl::FailedPreconditionError(absl::StrCat("this kernel's KVM lacks ", name));
    }
  }
  std::unique_ptr<Vm> vm(new Vm);
  vm->fd_.Reset(ioctl(kvm_fd, KVM_CREATE_VM, 0));
  if (!vm->fd_.valid()) return ErrnoStatus("creating a KVM virtual machine");
  vm->run_size_ = static_cast<size_t>(ioctl(kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0));
  vm->max_vcpus_ = std::min(
      kMaxProcessors, static_cast<uint32_t>(ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_MAX_VCPUS)));
  // KVM would size its shadow tables for one dense kernel, and thrash under many small processes.
  ioctl(vm->fd(), KVM_SET_NR_MMU_PAGES, TablePool::kMaxTables);

  vm->features_ = TRY_STATUS(CpuFeatures::OfHost());
  vm->memory_ = TRY_STATUS(PhysicalMemory::Create(vm->fd(), vm->features_.physical_address_bits));
  vm->tables_ = std::make_unique<TablePool>(*vm->memory_);
  auto system = SystemArea::Create(*vm->memory_, *vm->tables_);
  if (!system.ok()) return ErrnoStatus("giving the virtual machine its first memory");
  vm->system_ = *std::move(system);
  return vm;
}

}  // namespace kvmsbx::vcpu
