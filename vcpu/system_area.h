// The part of guest memory that stands in for a kernel and is the same in every process: the stub,
// the descriptor tables, a stack for each vCPU's exceptions, and the gates.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "vcpu/guest/abi.h"
#include "vcpu/table_pool.h"

namespace kvmsbx::vcpu {

// What the processor pushes on an exception. Not every vector has an error code.
struct ExceptionFrame {
  uint64_t error_code, rip, cs, rflags, rsp, ss;
};

class SystemArea {
 public:
  static constexpr uint64_t kGdtAddress = kDescriptorsAddress;
  static constexpr uint16_t kGdtLimit = 0x7f;
  static constexpr uint64_t kIdtAddress = kDescriptorsAddress + 0x100;
  static constexpr uint16_t kIdtLimit = 32 * 16 - 1;
  static constexpr uint32_t kTaskStateLimit = 0x7f;

  static Result<std::unique_ptr<SystemArea>> Create(PhysicalMemory& memory, TablePool& tables);

  static const StubHeader& stub();
  static std::span<const uint8_t> vdso();

  // The leaf tables that every process links in, by the address that they cover.
  const std::array<std::pair<uint64_t, PhysAddr>, 2>& shared_tables() const { return tables_; }
  Common& common() const { return *At<Common>(kCommonAddress); }

  // Sets up the task state segment of a vCPU, and returns its address.
  uint64_t AddProcessor(uint32_t index);
  const ExceptionFrame& exception_frame(uint32_t processor) const;
  // Where `syscall` must enter for the thread that has this slot.
  uint64_t Gate(uint32_t slot);

 private:
  explicit SystemArea(PhysicalMemory& memory) : memory_(memory) {}
  PhysAddr Physical(uint64_t address) const;
  template <typename T>
  T* At(uint64_t address) const {
    return memory_.Host<T>(Physical(address));
  }
  void Map(uint64_t address, uint64_t size, uint64_t rights);
  void WriteDescriptors();

  PhysicalMemory& memory_;
  std::array<std::pair<uint64_t, PhysAddr>, 2> tables_ = {};
  std::array<PhysAddr, 2> blocks_ = {};
  absl::Mutex mutex_;
  uint32_t gate_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kvmsbx::vcpu
