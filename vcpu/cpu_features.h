// What the guest's `cpuid` says, and the register state that follows from it.
#pragma once

#include <absl/status/statusor.h>
#include <linux/kvm.h>

#include <cstdint>
#include <vector>

namespace kvmsbx::vcpu {

struct CpuFeatures {
  // The host's own features, less those that need a kernel's help. KVM_GET_SUPPORTED_CPUID is not
  // the source, because under PVM it leaves out vector extensions that run perfectly well.
  static absl::StatusOr<CpuFeatures> OfHost();

  std::vector<kvm_cpuid_entry2> leaves;
  uint64_t xsave_components = 0;  // XCR0
  uint32_t xsave_size = 0;
  uint32_t mxcsr_mask = 0;
  uint32_t basic_features = 0;  // EDX of leaf 1, for AT_HWCAP.
  int physical_address_bits = 0;
  bool has_fsgsbase = false;
  bool has_bmi2 = false;
};

}  // namespace kvmsbx::vcpu
