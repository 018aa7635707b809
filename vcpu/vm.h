// One KVM virtual machine with no kernel in it.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "base/unique_fd.h"
#include "vcpu/cpu_features.h"
#include "vcpu/physical_memory.h"
#include "vcpu/system_area.h"
#include "vcpu/table_pool.h"

namespace kvmsbx::vcpu {

class Vm {
 public:
  static absl::StatusOr<std::unique_ptr<Vm>> Create(int kvm_fd);

  int fd() const { return fd_.get(); }
  size_t run_size() const { return run_size_; }
  uint32_t max_vcpus() const { return max_vcpus_; }
  const CpuFeatures& features() const { return features_; }
  PhysicalMemory& memory() const { return *memory_; }
  TablePool& tables() const { return *tables_; }
  SystemArea& system() const { return *system_; }

 private:
  Vm() = default;

  UniqueFd fd_;
  size_t run_size_ = 0;
  uint32_t max_vcpus_ = 0;
  CpuFeatures features_;
  std::unique_ptr<PhysicalMemory> memory_;
  std::unique_ptr<TablePool> tables_;
  std::unique_ptr<SystemArea> system_;
};

}  // namespace kvmsbx::vcpu
