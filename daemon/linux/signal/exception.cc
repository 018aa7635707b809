#include "daemon/linux/signal/exception.h"

#include <cfenv>

#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

using vcpu::Vector;
using Fault = AddressSpace::Fault;

std::optional<siginfo_t> PageFault(Task& task, const vcpu::Exit& exit) {
  Access access =
      (exit.error_code & vcpu::fault_code::kWrite) != 0 ? Access::kWrite : Access::kRead;
  if ((exit.error_code & vcpu::fault_code::kFetch) != 0) access = Access::kExecute;
  switch (task.space().HandleFault(exit.address, access)) {
    case Fault::kResolved:
      break;
    case Fault::kUnmapped:
      return FaultSignal(SIGSEGV, SEGV_MAPERR, exit.address);
    case Fault::kForbidden:
      return FaultSignal(SIGSEGV, SEGV_ACCERR, exit.address);
    case Fault::kNoPage:
      return FaultSignal(SIGBUS, BUS_ADRERR, exit.address);
    case Fault::kNoMemory:
      task.kernel().host().LimitReached(Host::Limit::kMemory);
      KillProcess(task, SIGKILL);
      break;
  }
  return std::nullopt;
}

int FloatingPointCode(Task& task, Vector vector) {
  constexpr unsigned kDenormal = 2, kMxcsrMaskShift = 7;
  const vcpu::FpuState fpu = task.runner().SaveFpu();
  const unsigned raised = vector == Vector::kX87Error ? fpu.x87_status & ~unsigned{fpu.x87_control}
                                                      : fpu.mxcsr & ~(fpu.mxcsr >> kMxcsrMaskShift);
  if ((raised & FE_INVALID) != 0) return FPE_FLTINV;
  if ((raised & FE_DIVBYZERO) != 0) return FPE_FLTDIV;
  if ((raised & FE_OVERFLOW) != 0) return FPE_FLTOVF;
  return (raised & (FE_UNDERFLOW | kDenormal)) != 0 ? FPE_FLTUND : FPE_FLTRES;
}

// PVM reports `int n` as an invalid opcode, where hardware reports a protection fault.
bool IsSoftwareInterrupt(Task& task, GuestAddr rip) {
  constexpr uint8_t kIntOpcode = 0xcd;
  return task.memory().Read(GuestPtr<uint8_t>(rip)).value_or(0) == kIntOpcode;
}

std::optional<siginfo_t> SignalFor(Task& task, const vcpu::Exit& exit) {
  const vcpu::Registers& registers = task.runner().registers();
  switch (exit.vector) {
    case Vector::kPageFault:
      return PageFault(task, exit);
    case Vector::kDivideError:
      return FaultSignal(SIGFPE, FPE_INTDIV, registers.rip);
    case Vector::kDebug:
      return FaultSignal(SIGTRAP,
                         (registers.rflags & vcpu::rflags::kTrap) != 0 ? TRAP_TRACE : TRAP_BRKPT,
                         registers.rip);
    case Vector::kBreakpoint:
      return KernelSignal(SIGTRAP);
    case Vector::kInvalidOpcode:
      if (IsSoftwareInterrupt(task, registers.rip)) return KernelSignal(SIGSEGV);
      return FaultSignal(SIGILL, ILL_ILLOPN, registers.rip);
    case Vector::kSegmentNotPresent:
    case Vector::kStackFault:
      return KernelSignal(SIGBUS);
    case Vector::kAlignmentCheck:
      return FaultSignal(SIGBUS, BUS_ADRALN, 0);
    case Vector::kX87Error:
    case Vector::kSimdError:
      return FaultSignal(SIGFPE, FloatingPointCode(task, exit.vector), registers.rip);
    default:
      return KernelSignal(SIGSEGV);
  }
}

}  // namespace

void HandleException(Task& task, const vcpu::Exit& exit) {
  const std::optional<siginfo_t> signal = SignalFor(task, exit);
  if (!signal) return;
  ThreadState& state = task.state();
  state.trap_number = static_cast<uint64_t>(exit.vector);
  state.trap_error = exit.error_code;
  if (exit.vector == Vector::kPageFault) state.trap_address = exit.address;
  ForceSignal(task, *signal);
}

}  // namespace kvmsbx
