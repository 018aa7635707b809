#include "daemon/linux/signal/frame.h"

#include <sys/ucontext.h>

#include <cstring>

#include "daemon/linux/kernel.h"
#include "daemon/linux/machine.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/task/runner.h"

namespace kvmsbx {
namespace {

using vcpu::FpuState;
using vcpu::Registers;

// From kernel headers that cannot be included beside the C library's.
constexpr uint64_t kHasRestorer = 0x04000000;  // SA_RESTORER
constexpr int kAutoDisarm = INT32_MIN;         // SS_AUTODISARM
constexpr uint64_t kContextFlags = 7;  // UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS
constexpr uint64_t kSmallestAlternateStack = 2048;
constexpr uint64_t kRedZone = 128;

struct Context {
  uint64_t flags;
  GuestAddr link;
  AlternateStack stack;
  uint64_t registers[NGREG];
  GuestAddr fpu;
  uint64_t reserved[8];
  SignalSet mask;
};

struct Frame {
  GuestAddr return_address;
  Context context;
  siginfo_t info;
};

// In the order of REG_R8 to REG_EFL.
constexpr __u64 kvm_regs::*kSavedRegisters[] = {
    &Registers::r8,  &Registers::r9,  &Registers::r10,   &Registers::r11, &Registers::r12,
    &Registers::r13, &Registers::r14, &Registers::r15,   &Registers::rdi, &Registers::rsi,
    &Registers::rbp, &Registers::rbx, &Registers::rdx,   &Registers::rax, &Registers::rcx,
    &Registers::rsp, &Registers::rip, &Registers::rflags};

const vcpu::CpuFeatures& Features(const Task& task) {
  return task.kernel().machine().vm().features();
}

bool Holds(const AlternateStack& stack, GuestAddr pointer) {
  return pointer > stack.base && pointer - stack.base <= stack.size;
}

bool IsOn(const AlternateStack& stack, GuestAddr pointer) {
  return (stack.flags & kAutoDisarm) == 0 && Holds(stack, pointer);
}

Result<> SaveFpu(Task& task, GuestAddr to) {
  const vcpu::CpuFeatures& features = Features(task);
  FpuState state = task.runner().SaveFpu();
  const _fpx_sw_bytes layout = {.magic1 = FP_XSTATE_MAGIC1,
                                .extended_size = features.xsave_size + uint32_t{sizeof(uint32_t)},
                                .xstate_bv = features.xsave_components,
                                .xstate_size = features.xsave_size};
  const uint32_t end_mark = FP_XSTATE_MAGIC2;
  std::memcpy(state.software, &layout, sizeof layout);
  std::memcpy(&state.extended[features.xsave_size - FpuState::kMinimumSize], &end_mark,
              sizeof end_mark);
  state.components |= FpuState::kLegacyComponents;
  return task.memory().WriteBytes(to, &state, layout.extended_size);
}

Result<> RestoreFpu(Task& task, GuestAddr from) {
  const vcpu::CpuFeatures& features = Features(task);
  FpuState state;
  if (from != 0) {
    TRY(task.memory().ReadBytes(from, &state, FpuState::kLegacySize));
    _fpx_sw_bytes layout;
    std::memcpy(&layout, state.software, sizeof layout);
    if (layout.magic1 == FP_XSTATE_MAGIC1 && layout.xstate_size >= FpuState::kMinimumSize &&
        layout.xstate_size <= features.xsave_size) {
      TRY(task.memory().ReadBytes(from, &state, layout.xstate_size));
      state.components &= layout.xstate_bv & features.xsave_components;
    }
  }
  return task.runner().LoadFpu(state) ? Result<>() : Errno{EFAULT};
}

}  // namespace

uint64_t SignalFrameSize(const Task& task) {
  return sizeof(Frame) + Features(task).xsave_size + 2 * alignof(FpuState);
}

Result<> PushSignalFrame(Task& task, const siginfo_t& info, const SignalAction& action,
                         SignalSet old_mask) {
  if ((action.flags & kHasRestorer) == 0) return Errno{EFAULT};
  Registers& registers = task.runner().registers();
  ThreadState& state = task.state();
  const AlternateStack alternate = state.alternate_stack;

  GuestAddr top = registers.rsp - kRedZone;
  const bool nested = IsOn(alternate, registers.rsp);
  const bool entering =
      (action.flags & SA_ONSTACK) != 0 && alternate.size != 0 && !IsOn(alternate, top);
  if (entering) top = alternate.base + alternate.size;
  const GuestAddr fpu = (top - Features(task).xsave_size - sizeof(uint32_t)) & -alignof(FpuState);
  const GuestAddr start = ((fpu - sizeof(Frame)) & ~GuestAddr{15}) - sizeof(GuestAddr);
  if ((nested || entering) && !Holds(alternate, start)) return Errno{EFAULT};

  Frame frame = {
      .return_address = action.restorer,
      .context = {.flags = kContextFlags, .stack = alternate, .fpu = fpu, .mask = old_mask},
      .info = info};
  uint64_t* saved = frame.context.registers;
  for (size_t i = 0; i < std::size(kSavedRegisters); ++i) saved[i] = registers.*kSavedRegisters[i];
  saved[REG_CSGSFS] = uint64_t{vcpu::selector::kUserData} << 48 | vcpu::selector::kUserCode;
  saved[REG_ERR] = state.trap_error;
  saved[REG_TRAPNO] = state.trap_number;
  saved[REG_OLDMASK] = old_mask;
  saved[REG_CR2] = state.trap_address;
  TRY(SaveFpu(task, fpu));
  TRY(task.memory().Write(GuestPtr<Frame>(start), frame));

  if ((alternate.flags & kAutoDisarm) != 0) state.alternate_stack = {};
  task.runner().LoadFpu({});
  registers.rip = action.handler;
  registers.rsp = start;
  registers.rdi = static_cast<uint64_t>(info.si_signo);
  registers.rsi = start + offsetof(Frame, info);
  registers.rdx = start + offsetof(Frame, context);
  registers.rax = 0;
  registers.rflags &= ~(vcpu::rflags::kDirection | vcpu::rflags::kResume | vcpu::rflags::kTrap);
  return {};
}

Result<> PopSignalFrame(Task& task) {
  Registers& registers = task.runner().registers();
  const Context context = TRY(task.memory().Read(GuestPtr<Context>(registers.rsp)));
  SetSignalMask(task, context.mask);
  for (size_t i = 0; i < std::size(kSavedRegisters); ++i) {
    registers.*kSavedRegisters[i] = context.registers[i];
  }
  (void)SetAlternateStack(task, context.stack);
  return RestoreFpu(task, context.fpu);
}

AlternateStack CurrentAlternateStack(Task& task) {
  AlternateStack stack = task.state().alternate_stack;
  const int in_use = IsOn(stack, task.runner().stack_pointer()) ? SS_ONSTACK : 0;
  stack.flags = (stack.flags & kAutoDisarm) | (stack.size == 0 ? SS_DISABLE : in_use);
  return stack;
}

Result<> SetAlternateStack(Task& task, AlternateStack stack) {
  if (IsOn(task.state().alternate_stack, task.runner().stack_pointer())) return Errno{EPERM};
  const int mode = stack.flags & ~kAutoDisarm;
  if (mode != 0 && mode != SS_DISABLE && mode != SS_ONSTACK) return Errno{EINVAL};
  if (mode == SS_DISABLE) stack = {.flags = stack.flags};
  if (mode != SS_DISABLE && stack.size < kSmallestAlternateStack) return Errno{ENOMEM};
  task.state().alternate_stack = stack;
  return {};
}

}  // namespace kvmsbx
