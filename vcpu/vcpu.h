// One virtual processor. It runs a guest thread in ring 3 until the thread needs the monitor, and
// hides the stub: the registers that come back are the program's own.
#pragma once

#include <absl/status/statusor.h>
#include <linux/kvm.h>

#include <bit>
#include <memory>

#include "base/unique_fd.h"
#include "vcpu/fpu_state.h"
#include "vcpu/guest/abi.h"
#include "vcpu/physical_memory.h"

namespace kvmsbx::vcpu {

class Vm;

struct Registers : kvm_regs {
  uint64_t fs_base = 0;
  uint64_t gs_base = 0;
};

// Where a thread runs: its process's page tables and its slot in them.
struct Placement {
  PhysAddr root = 0;
  uint32_t slot_index = 0;
  Slot* slot = nullptr;
};

struct Exit {
  enum class Kind {
    kCall,         // The stub has left; the slot's state says how far its call got.
    kInterrupted,  // Between two of the program's instructions.
    kInsideStub,   // Interrupted where the registers are not the program's.
    kNoSlot,  // A rewritten call found no slot in the GS base. The registers are back at the call.
    kException,
    kBadMemory,  // A mapped page has no host memory behind it.
    kBroken,     // The thread has left the machine in a state that Linux would not survive either.
  };

  Kind kind = Kind::kBroken;
  Vector vector = Vector::kGeneralProtection;
  uint64_t error_code = 0;
  uint64_t address = 0;  // Of a page fault.
};

class Vcpu {
 public:
  static absl::StatusOr<std::unique_ptr<Vcpu>> Create(Vm& vm, uint32_t index);
  Vcpu(const Vcpu&) = delete;
  Vcpu& operator=(const Vcpu&) = delete;
  ~Vcpu();

  // Runs the thread from `registers`, and updates them.
  Exit Run(const Placement& placement, Registers& registers);
  // After kCall, once the mailbox thread has let go of the slot: the registers of the call.
  static void TakeFrame(const Slot& slot, Registers& registers);
  static Registers LoadContext(const Slot& slot) { return std::bit_cast<Registers>(slot.context); }
  static void StoreContext(const Registers& registers, Slot& slot);

  // While set, Run returns at once. With a signal to its thread, this stops a Run under way.
  void SetStopRequested(bool stop) {
    __atomic_store_n(&run_->immediate_exit, stop ? 1 : 0, __ATOMIC_SEQ_CST);
  }

  void SaveFpu(FpuState& state) const;
  // False if `state` is malformed.
  bool LoadFpu(const FpuState& state);

  // Whether the guest reads the same time stamp counter as the host.
  bool shares_host_counter() const { return shares_host_counter_; }
  uint64_t CounterKilohertz() const;
  uint32_t index() const { return index_; }
  // Only Run on this same vCPU can take the thread further.
  bool inside_stub() const { return inside_stub_; }
  // The thread will never run again, wherever it stopped.
  void Abandon();

 private:
  Vcpu(Vm& vm, uint32_t index) : vm_(vm), index_(index) {}
  absl::Status SetUp();
  bool Load(const Placement& placement, const Registers& registers);
  Exit Enter(Registers& registers);
  void DropPendingInput();
  bool ExceptionUnderWay() const;
  Exit DecodeException(Vector vector, Registers& registers);

  Vm& vm_;
  const uint32_t index_;
  UniqueFd fd_;
  kvm_run* run_ = nullptr;
  uint64_t gate_slot_ = ~uint64_t{0};
  bool inside_stub_ = false;
  bool shares_host_counter_ = false;
};

}  // namespace kvmsbx::vcpu
