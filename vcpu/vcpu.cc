#include "vcpu/vcpu.h"

#include <asm/processor-flags.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstring>
#include <span>

#include "base/status.h"
#include "vcpu/vm.h"

namespace kvmsbx::vcpu {
namespace {

constexpr uint32_t kMsrStar = 0xc000'0081, kMsrLstar = 0xc000'0082, kMsrSyscallMask = 0xc000'0084;
constexpr uint64_t kEferSyscall = 1 << 0, kEferLongMode = 5 << 8, kEferNoExecute = 1 << 11;
// Compiled as C++, the headers of some kernels give a structure that ends in a flexible array the
// wrong size, and so its ioctl the wrong number.
constexpr unsigned long kSetMsrs = _IOW(KVMIO, _IOC_NR(KVM_SET_MSRS), uint64_t);
constexpr unsigned long kSetCpuid = _IOW(KVMIO, _IOC_NR(KVM_SET_CPUID2), uint64_t);
constexpr unsigned long kGetXsave = _IOR(KVMIO, _IOC_NR(KVM_GET_XSAVE), FpuState);
constexpr unsigned long kSetXsave = _IOW(KVMIO, _IOC_NR(KVM_SET_XSAVE), FpuState);

constexpr uint8_t kCodeType = 11, kDataType = 3, kTaskType = 9, kBusyTaskType = 11;

kvm_segment UserSegment(uint16_t selector, bool code) {
  return {.limit = 0xffff'ffff,
          .selector = selector,
          .type = code ? kCodeType : kDataType,
          .present = 1,
          .dpl = 3,
          .db = !code,
          .s = 1,
          .l = code,
          .g = 1};
}

// Issues an ioctl whose argument is a count followed by an array.
template <typename Entry>
int IoctlWithArray(int fd, unsigned long request, std::span<const Entry> entries) {
  std::vector<uint64_t> buffer(1 + entries.size_bytes() / sizeof(uint64_t));
  buffer[0] = entries.size();
  std::memcpy(&buffer[1], entries.data(), entries.size_bytes());
  return ioctl(fd, request, buffer.data());
}

bool SetMsr(int fd, uint32_t index, uint64_t value) {
  const kvm_msr_entry entry = {.index = index, .data = value};
  return IoctlWithArray<kvm_msr_entry>(fd, kSetMsrs, {&entry, 1}) == 1;
}

bool HasErrorCode(Vector vector) {
  return vector == Vector::kDoubleFault || vector == Vector::kAlignmentCheck ||
         vector == Vector::kControlProtection ||
         (vector >= Vector::kInvalidTss && vector <= Vector::kPageFault);
}

uint64_t ProgramFlags(uint64_t flags) {
  return (flags & rflags::kUserChangeable) | rflags::kAlwaysSet | rflags::kInterrupt;
}

bool InStub(uint64_t rip) {
  return rip - kStubAddress < kStubMaxSize || rip - kGatesAddress < kMaxSlots * kGateSize;
}

bool InStubRange(uint64_t rip, uint32_t start, uint32_t end) {
  return rip >= kStubAddress + start && rip < kStubAddress + end;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Vcpu>> Vcpu::Create(Vm& vm, uint32_t index) {
  std::unique_ptr<Vcpu> vcpu(new Vcpu(vm, index));
  vcpu->fd_.Reset(ioctl(vm.fd(), KVM_CREATE_VCPU, index));
  if (!vcpu->fd_.valid()) return ErrnoStatus("creating a vCPU");
  void* run = mmap(nullptr, vm.run_size(), PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd_.get(), 0);
  if (run == MAP_FAILED) return ErrnoStatus("mapping a vCPU");
  vcpu->run_ = static_cast<kvm_run*>(run);
  RETURN_IF_ERROR(vcpu->SetUp());
  return vcpu;
}

Vcpu::~Vcpu() {
  if (run_ != nullptr) munmap(run_, vm_.run_size());
}

absl::Status Vcpu::SetUp() {
  const int fd = fd_.get();
  const CpuFeatures& features = vm_.features();
  if (IoctlWithArray<kvm_cpuid_entry2>(fd, kSetCpuid, features.leaves) != 0) {
    return ErrnoStatus("setting the guest's CPUID");
  }

  kvm_sregs& sregs = run_->s.regs.sregs;
  sregs = {};
  sregs.cs = UserSegment(selector::kUserCode, true);
  sregs.ss = UserSegment(selector::kUserData, false);
  sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ldt = {.unusable = 1};
  sregs.tr = {.base = vm_.system().AddProcessor(index_),
              .limit = SystemArea::kTaskStateLimit,
              .selector = selector::kTaskState,
              .type = kBusyTaskType,
              .present = 1};
  sregs.gdt = {.base = SystemArea::kGdtAddress, .limit = SystemArea::kGdtLimit};
  sregs.idt = {.base = SystemArea::kIdtAddress, .limit = SystemArea::kIdtLimit};
  sregs.cr0 =
      X86_CR0_PE | X86_CR0_MP | X86_CR0_ET | X86_CR0_NE | X86_CR0_WP | X86_CR0_AM | X86_CR0_PG;
  sregs.cr4 = X86_CR4_PAE | X86_CR4_OSFXSR | X86_CR4_OSXMMEXCPT | X86_CR4_OSXSAVE |
              (features.has_fsgsbase ? X86_CR4_FSGSBASE : 0);
  sregs.efer = kEferSyscall | kEferLongMode | kEferNoExecute;
  if (ioctl(fd, KVM_SET_SREGS, &sregs) != 0) return ErrnoStatus("entering long mode");
  run_->kvm_valid_regs = KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS;

  const kvm_xcrs xcrs = {.nr_xcrs = 1, .xcrs = {{.xcr = 0, .value = features.xsave_components}}};
  if (ioctl(fd, KVM_SET_XCRS, &xcrs) != 0) return ErrnoStatus("enabling vector registers");

  if (!SetMsr(fd, kMsrStar,
              uint64_t{selector::kSysretBase} << 48 | uint64_t{selector::kKernelCode} << 32) ||
      !SetMsr(fd, kMsrSyscallMask,
              rflags::kTrap | rflags::kDirection | rflags::kNestedTask | rflags::kAlignmentCheck)) {
    return absl::InternalError("KVM refused the registers that `syscall` needs");
  }

  uint64_t offset = 0;
  const kvm_device_attr counter_offset = {.group = KVM_VCPU_TSC_CTRL,
                                          .attr = KVM_VCPU_TSC_OFFSET,
                                          .addr = reinterpret_cast<uintptr_t>(&offset)};
  // Where the host's counter is unstable, KVM moves the offset whenever it loads the vCPU.
  shares_host_counter_ = ioctl(fd, KVM_SET_DEVICE_ATTR, &counter_offset) == 0 &&
                         ioctl(fd, KVM_GET_DEVICE_ATTR, &counter_offset) == 0 && offset == 0;
  return absl::OkStatus();
}

void Vcpu::SaveFpu(FpuState& state) const {
  static_assert(sizeof state == sizeof(kvm_xsave::region));
  ioctl(fd_.get(), kGetXsave, &state);
  state.components &= vm_.features().xsave_components;
}

bool Vcpu::LoadFpu(const FpuState& state) { return ioctl(fd_.get(), kSetXsave, &state) == 0; }

bool Vcpu::Load(const Placement& placement, const Registers& registers) {
  if (gate_slot_ != placement.slot_index) {
    if (!SetMsr(fd_.get(), kMsrLstar, vm_.system().Gate(placement.slot_index))) return false;
    gate_slot_ = placement.slot_index;
  }
  kvm_regs& regs = run_->s.regs.regs;
  regs = registers;
  regs.rflags = ProgramFlags(regs.rflags);
  run_->kvm_dirty_regs |= KVM_SYNC_X86_REGS;

  kvm_sregs& sregs = run_->s.regs.sregs;
  // Only `syscall` on hardware is interrupted in ring 0, and it must go on there.
  const bool lower = sregs.cs.selector != selector::kUserCode && !inside_stub_;
  if (lower || sregs.cr3 != placement.root || sregs.fs.base != registers.fs_base ||
      sregs.gs.base != registers.gs_base) {
    if (lower) {
      sregs.cs = UserSegment(selector::kUserCode, true);
      sregs.ss = UserSegment(selector::kUserData, false);
    }
    sregs.cr3 = placement.root;
    sregs.fs.base = registers.fs_base;
    sregs.gs.base = registers.gs_base;
    run_->kvm_dirty_regs |= KVM_SYNC_X86_SREGS;
  }
  return true;
}

Exit Vcpu::Run(const Placement& placement, Registers& registers) {
  // Hardware refuses to enter a guest at such an address, where a jump to it would fault.
  if (registers.rip + kCanonicalTop >= 2 * kCanonicalTop) return {.kind = Exit::Kind::kException};
  if (!Load(placement, registers)) return {.kind = Exit::Kind::kBroken};
  const Exit exit = Enter(registers);
  inside_stub_ = exit.kind == Exit::Kind::kInsideStub ||
                 (exit.kind == Exit::Kind::kBadMemory && InStub(registers.rip));
  return exit;
}

Exit Vcpu::Enter(Registers& registers) {
  // KVM reports the task as busy, as VT-x requires. AMD's processors do not hold that bit, and with
  // it QEMU's emulation of them ignores the I/O bitmap.
  if (__builtin_cpu_is("amd")) run_->s.regs.sregs.tr.type = kTaskType;
  const uint64_t invalidations = vm_.memory().invalidations_finished();
  const int error = ioctl(fd_.get(), KVM_RUN, 0) == 0 ? 0 : errno;
  static_cast<kvm_regs&>(registers) = run_->s.regs.regs;
  registers.fs_base = run_->s.regs.sregs.fs.base;
  registers.gs_base = run_->s.regs.sregs.gs.base;

  const StubHeader& stub = SystemArea::stub();
  const bool disturbed = error == EFAULT && vm_.memory().invalidations_started() != invalidations;
  if (error == EINTR || error == EAGAIN || disturbed) {
    if (InStubRange(registers.rip, stub.return_start, stub.return_end)) return {Exit::Kind::kCall};
    if (InStubRange(registers.rip, stub.context_start, stub.context_end))
      return {Exit::Kind::kCall};
    const bool inside = InStub(registers.rip) || ExceptionUnderWay();
    return {inside ? Exit::Kind::kInsideStub : Exit::Kind::kInterrupted};
  }
  if (error == EFAULT) return {Exit::Kind::kBadMemory};
  if (error != 0 || run_->exit_reason != KVM_EXIT_IO) return {Exit::Kind::kBroken};
  if (run_->io.direction == KVM_EXIT_IO_IN) {
    DropPendingInput();
    return {Exit::Kind::kException};
  }
  if (run_->io.port >= FIRST_EXCEPTION_PORT) {
    return DecodeException(Vector(run_->io.port - FIRST_EXCEPTION_PORT), registers);
  }
  // The program may use the stub's port no more than any other.
  return {InStub(registers.rip) ? Exit::Kind::kCall : Exit::Kind::kException};
}

// KVM would finish the instruction on the next run, in the registers of whoever is there by then.
void Vcpu::DropPendingInput() {
  do {
    SetStopRequested(true);
  } while (ioctl(fd_.get(), KVM_RUN, 0) == 0);
}

bool Vcpu::ExceptionUnderWay() const {
  kvm_vcpu_events events = {};
  return ioctl(fd_.get(), KVM_GET_VCPU_EVENTS, &events) == 0 && events.exception.injected != 0;
}

void Vcpu::Abandon() {
  if (!std::exchange(inside_stub_, false)) return;
  const kvm_vcpu_events none = {};
  ioctl(fd_.get(), KVM_SET_VCPU_EVENTS, &none);
}

uint64_t Vcpu::CounterKilohertz() const {
  return static_cast<uint64_t>(std::max(0, ioctl(fd_.get(), KVM_GET_TSC_KHZ, 0)));
}

Exit Vcpu::DecodeException(Vector vector, Registers& registers) {
  const ExceptionFrame frame = vm_.system().exception_frame(index_);
  registers.rip = frame.rip;
  registers.rsp = frame.rsp;
  registers.rflags = frame.rflags;
  if (vector == Vector::kDoubleFault) return {Exit::Kind::kBroken};

  const StubHeader& stub = SystemArea::stub();
  if (frame.rip == kStubAddress + stub.no_slot) {
    registers.rip = registers.r11 - kSyscallSize;
    return {Exit::Kind::kNoSlot};
  }
  if (InStubRange(frame.rip, stub.copy_start, stub.copy_failed)) {
    registers.rip = kStubAddress + stub.copy_failed;
    run_->s.regs.sregs.cs = UserSegment(selector::kUserCode, true);
    run_->s.regs.sregs.ss = UserSegment(selector::kUserData, false);
    run_->kvm_dirty_regs |= KVM_SYNC_X86_SREGS;
    return {Exit::Kind::kInsideStub};
  }
  return {.kind = Exit::Kind::kException,
          .vector = vector,
          .error_code = HasErrorCode(vector) ? frame.error_code : 0,
          .address = run_->s.regs.sregs.cr2};
}

void Vcpu::StoreContext(const Registers& registers, Slot& slot) {
  Registers clean = registers;
  clean.rflags = ProgramFlags(clean.rflags);
  slot.context = std::bit_cast<Context>(clean);
}

void Vcpu::TakeFrame(const Slot& slot, Registers& registers) {
  const Frame frame = slot.frame;
  registers.rax = frame.rax;
  registers.rdi = frame.args[0];
  registers.rsi = frame.args[1];
  registers.rdx = frame.args[2];
  registers.r10 = frame.args[3];
  registers.r8 = frame.args[4];
  registers.r9 = frame.args[5];
  registers.rip = registers.rcx = frame.rip;
  registers.rflags = registers.r11 = frame.rflags;
  registers.rsp = frame.rsp;
}

}  // namespace kvmsbx::vcpu
