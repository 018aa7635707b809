#include "daemon/linux/task/runner.h"

#include <cstring>

#include "daemon/linux/kernel.h"
#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/signal/exception.h"
#include "daemon/linux/syscalls/dispatch.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/host_thread.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/task/thread_state.h"
#include "daemon/linux/time/clock.h"

namespace kvmsbx {
namespace {

using vcpu::CallState;
using Kind = vcpu::Exit::Kind;

// Another thread may have taken a missing page away meanwhile, so a second try is worth making.
constexpr int kBadMemoryRetries = 8;
// The stub comes out within microseconds when asked. A thread that will not is abusing it.
constexpr int kMaxRefusals = 200;

bool IsInterruption(Errno error) { return error >= Errno::kRestartSys; }

uint64_t ToRegister(const Result<int64_t>& result) {
  return static_cast<uint64_t>(result.ok() ? *result : -static_cast<int64_t>(result.error()));
}

// Only one thread at a time adds to these.
void Add(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

Runner::Runner(Task& task)
    : task_(task), machine_(task.kernel().machine()), seat_([this] {
        reasons_ |= kYield;
        StopVcpu();
      }) {}

Result<> Runner::Start() {
  TRY(RunOnHostThread([task = task_.shared_from_this()] { task->runner().Main(); }));
  machine_.pause().TaskStarted(*this);
  return {};
}

void Runner::AdoptCallingThread() { sleeper_.Bind(HostThreadId()); }

void Runner::Main() {
  AdoptCallingThread();
  const Nanos cpu_time = HostThreadCpuTime(sleeper_.thread());
  {
    absl::MutexLock lock(&tasks_mutex);  // Also waits for the creator to finish.
    cpu_time_base_ = cpu_time;
  }
  while (Settle()) pending_ ? RunPendingCall() : RunGuest();
  if (vcpu_ != nullptr) vcpu_->Abandon();
  Rest();
  machine_.scheduler().Leave(seat_);
  ExitTask(task_, exit_status_.value_or(SIGKILL));
  absl::MutexLock lock(&tasks_mutex);
  machine_.pause().TaskFinished();
}

bool Runner::Settle() {
  if (exit_status_) return false;
  if (InsideStub()) {
    if (reasons_ != 0) slot()->attention = 1;
    if ((reasons_ & (kPause | kYield)) != 0 && ++refusals_ > kMaxRefusals)
      KillProcess(task_, SIGSEGV);
    return !killed();
  }
  refusals_ = 0;
  if (slot()->attention.exchange(0) != 0) reasons_ |= kSignal;
  // A call that stepped aside for a pause must meet its signals itself, when it is made again.
  if (pending_ && interruption_ == Errno::kNeedsOwnThread) {
    RestoreSavedMask(task_);
  } else if ((reasons_ & kSignal) != 0 || task_.state().saved_mask) {
    DeliverSignals(task_);
  }
  if ((reasons_ & kPause) != 0) machine_.pause().Park(*this);
  if ((reasons_ & kYield) != 0) {
    Acknowledge(kYield);
    Rest();
  }
  return !killed();
}

void Runner::RunGuest() {
  vcpu::Vcpu& vcpu = Vcpu();
  vcpu.SetStopRequested(false);
  in_guest_ = &vcpu;
  // Inside the stub all but a kill must wait; the stub sees the slot's flag and comes out.
  if (InsideStub() ? killed() : reasons_ != 0) {
    in_guest_ = nullptr;
    return;
  }
  machine_.mailbox().Open(vcpu.index(), *this, *slot());
  const vcpu::Exit exit = vcpu.Run(placement_, registers_);
  in_guest_ = nullptr;
  machine_.mailbox().Close(vcpu.index());

  if (exit.kind != Kind::kBadMemory) bad_memory_streak_ = 0;
  switch (exit.kind) {
    case Kind::kCall:
      return TakeCall();
    case Kind::kException:
      Add(faults_, 1);
      if (!LeaveTrampoline()) return HandleException(task_, exit);
      if (exit.vector == vcpu::Vector::kDebug) task_.space().StopRewriting();
      return;
    case Kind::kBadMemory:
      if (task_.space().DropMissingPages() || ++bad_memory_streak_ < kBadMemoryRetries) return;
      bad_memory_streak_ = 0;
      if (InsideStub()) return KillProcess(task_, SIGBUS);
      return ForceSignal(task_, FaultSignal(SIGBUS, BUS_ADRERR, 0));
    case Kind::kBroken:
      return KillProcess(task_, SIGSEGV);
    case Kind::kNoSlot:
      return UseSlotForCalls();
    case Kind::kInterrupted:
      LeaveTrampoline();
      return;
    case Kind::kInsideStub:
      return;
  }
}

void Runner::ForgetLastCall() {
  task_.progress_ = 0;
  deadline_.reset();
}

// A signal must not see the task on a hidden page, so it goes back to the call that led there.
bool Runner::LeaveTrampoline() {
  const std::optional<GuestAddr> site = task_.space().SiteOfTrampoline(registers_.rip);
  if (site) registers_.rip = *site;
  return site.has_value();
}

void Runner::UseSlotForCalls() {
  if (registers_.gs_base == 0 || vcpu::IsSlotAddress(registers_.gs_base)) {
    registers_.gs_base = vcpu::SlotAddress(placement_.slot_index);
  } else {
    task_.space().StopRewriting();
  }
}

void Runner::TakeCall() {
  const CallState state = slot()->state.exchange(CallState::kIdle);
  const bool resumed = std::exchange(bounced_, false);
  if (state == CallState::kDoneWithContext) {
    registers_ = vcpu::Vcpu::LoadContext(*slot());
    if (!LoadFpu(PostedFpu())) ForceSignal(task_, KernelSignal(SIGSEGV));
    return;
  }
  vcpu::Vcpu::TakeFrame(*slot(), registers_);
  if (const GuestAddr site = slot()->hot_site.exchange(0); site != 0) {
    UseSlotForCalls();
    task_.space().RewriteCall(site);
  }
  if (state == CallState::kDone || slot()->frame.finished != 0) return;

  const vcpu::Registers& r = registers_;
  const uint64_t number = r.rax, gap = Cycles() - last_call_, sleeps = sleeps_;
  pending_ = {number, {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
  if (!resumed) ForgetLastCall();
  RunPendingCall();
  // Threads that hand a futex back and forth do best with a processor each.
  if (sleeps_ == sleeps && number != SYS_futex && FitsMailbox(number, true)) {
    machine_.mailbox().NoteExit(gap);
  }
}

Result<int64_t> Runner::Dispatch(const Call& call) {
  slept_cycles_ = 0;
  const uint64_t start = Cycles();
  Result<int64_t> result = RunSyscall(task_, call.number, call.args);
  last_call_ = Cycles();
  Add(system_cycles_, last_call_ - start - std::min(slept_cycles_, last_call_ - start));
  // A temporary mask stays until the signal that ended the call has been delivered under it.
  const bool signalled = result.Is(EINTR) || IsInterruption(result.error());
  if (!signalled || on_mailbox()) RestoreSavedMask(task_);
  return result;
}

void Runner::RunPendingCall() {
  const Result<int64_t> result = Dispatch(*pending_);
  interruption_ = result.error();
  if (IsInterruption(interruption_)) return;
  CountSyscall(task_, pending_->number, /*by_mailbox=*/false);
  registers_.rax = ToRegister(result);
  pending_.reset();
}

bool Runner::ServeCall(bool with_context) {
  vcpu::Frame& frame = slot()->frame;
  Call call = {frame.rax};
  std::copy_n(frame.args, call.args.size(), call.args.begin());
  ForgetLastCall();
  const Result<int64_t> result =
      FitsMailbox(call.number, with_context) ? Dispatch(call) : Errno::kNeedsOwnThread;
  bounced_ = IsInterruption(result.error());
  if (bounced_) return false;
  posted_registers_.rax = frame.rax = ToRegister(result);
  CountSyscall(task_, call.number, /*by_mailbox=*/true);
  return true;
}

bool Runner::ServeFromMailbox(bool with_context) {
  serving_thread_.store(HostThreadId(), std::memory_order_relaxed);
  vcpu::Slot& slot = *this->slot();
  if (with_context) {
    posted_registers_ = vcpu::Vcpu::LoadContext(slot);
    vcpu::Vcpu::TakeFrame(slot, posted_registers_);
  }
  const bool done = (with_context && slot.frame.finished != 0) || ServeCall(with_context);
  CallState state = done ? CallState::kDone : CallState::kBounced;
  if (done && with_context) {
    if (slot.attention.exchange(0) != 0) DeliverSignals(task_);
    if (reasons_ != 0) slot.attention = 1;
    vcpu::Vcpu::StoreContext(posted_registers_, slot);
    state = CallState::kDoneWithContext;
  }
  serving_thread_.store(0, std::memory_order_relaxed);
  slot.state.store(state, std::memory_order_release);
  return done;
}

void Runner::EndInterruptedCall(bool restart_wanted) {
  if (!pending_) return;
  const bool fails = interruption_ == Errno::kRestartNoHandler ||
                     (interruption_ == Errno::kRestartSys && !restart_wanted);
  if (fails) {
    registers_.rax = ToRegister(Errno{EINTR});
  } else {
    registers_.rip -= vcpu::kSyscallSize;
  }
  pending_.reset();
}

void Runner::StopVcpu() {
  if (vcpu::Vcpu* vcpu = in_guest_) {
    vcpu->SetStopRequested(true);
    Kick(sleeper_.thread());
  }
}

void Runner::Interrupt(Reason reason) {
  reasons_ |= reason;
  if (slot() != nullptr) slot()->attention = 1;
  sleeper_.Wake();
  // A call that signals its own thread needs no kick: the stub is waiting for it.
  if (reason != kSignal || HostThreadId() != serving_thread_) StopVcpu();
}

vcpu::Vcpu& Runner::Vcpu() {
  if (vcpu_ == nullptr) vcpu_ = &machine_.scheduler().Take(seat_);
  return *vcpu_;
}

void Runner::Rest() {
  if (vcpu_ == nullptr) return;
  machine_.scheduler().Rest(seat_);
  vcpu_ = nullptr;
}

bool Runner::Sleep(Nanos timeout, std::span<pollfd> fds) {
  Rest();
  Add(sleeps_, 1);
  sleeping_ = true;
  const uint64_t start = Cycles();
  const bool ready = sleeper_.Sleep(timeout, fds);
  slept_cycles_ += Cycles() - start;
  sleeping_ = false;
  return ready;
}

void Runner::SleepUntilWoken() { Sleep(kForever, {}); }

bool Runner::SleepUnlessKilled() {
  if ((reasons_ & kPause) != 0) {
    machine_.pause().Park(*this);
  } else if (!killed()) {
    SleepUntilWoken();
  }
  return !killed();
}

bool Runner::Interrupted() {
  return killed() || ((reasons_ & kSignal) != 0 && HasSignalToDeliver(task_));
}

Result<> Runner::Block(Deadline deadline, std::span<pollfd> fds) {
  const Nanos timeout = deadline.Remaining();
  const bool interrupted = Interrupted();
  if (timeout > 0 && !interrupted && !on_mailbox() && (reasons_ & kPause) == 0) {
    Sleep(timeout, fds);
    return {};
  }
  if (Sleeper::AnyReady(fds)) return {};
  if (interrupted && !on_mailbox()) return Errno::kRestartSys;
  return timeout == 0 && !interrupted ? Errno{ETIMEDOUT} : Errno::kNeedsOwnThread;
}

Deadline Runner::DeadlineAfter(Nanos timeout) {
  if (!deadline_) deadline_ = Deadline::After(timeout);
  return *deadline_;
}

vcpu::FpuState Runner::PostedFpu() const {
  vcpu::FpuState state;
  std::memcpy(static_cast<void*>(&state), slot()->fpu, sizeof slot()->fpu);
  return state;
}

vcpu::FpuState Runner::SaveFpu() {
  if (on_mailbox()) return PostedFpu();
  vcpu::FpuState state;
  Vcpu().SaveFpu(state);
  return state;
}

bool Runner::LoadFpu(const vcpu::FpuState& state) {
  if (!on_mailbox()) return Vcpu().LoadFpu(state);
  if (!state.IsWellFormed(machine_.vm().features().mxcsr_mask)) return false;
  std::memcpy(slot()->fpu, &state, sizeof slot()->fpu);
  return true;
}

void Runner::InheritFpu(Runner& parent) {
  seat_.fpu = std::make_unique<vcpu::FpuState>(parent.SaveFpu());
}

vcpu::Placement Runner::Place(const vcpu::Placement& placement) {
  if (slot() != nullptr && placement.slot != nullptr) {
    placement.slot->blocked_signals = slot()->blocked_signals.load();
    placement.slot->pending_signals = slot()->pending_signals.load();
  }
  const vcpu::Placement old = std::exchange(placement_, placement);
  if (vcpu::IsSlotAddress(registers_.gs_base))
    registers_.gs_base = vcpu::SlotAddress(placement.slot_index);
  PublishIdentity();
  return old;
}

void Runner::PublishIdentity() {
  if (slot() == nullptr) return;
  const Credentials& credentials = task_.credentials();
  const Process* parent = task_.process().parent;
  slot()->pid = static_cast<uint32_t>(task_.pid());
  slot()->tid = static_cast<uint32_t>(task_.tid());
  slot()->parent_pid = static_cast<uint32_t>(parent == nullptr ? 0 : parent->pid());
  slot()->uid = credentials.uid.real;
  slot()->euid = credentials.uid.effective;
  slot()->gid = credentials.gid.real;
  slot()->egid = credentials.gid.effective;
}

ResourceUsage Runner::Usage() const {
  if (!cpu_time_base_) return usage_;
  // The thread's time is split as its calls took, but neither part ever goes back.
  const Nanos total = HostThreadCpuTime(sleeper_.thread()) - *cpu_time_base_;
  const Nanos growth = std::max<Nanos>(0, total - usage_.user_time - usage_.system_time);
  const Nanos system =
      std::clamp<Nanos>(FromCycles(system_cycles_) - usage_.system_time, 0, growth);
  usage_.system_time += system;
  usage_.user_time += growth - system;
  usage_.page_faults = faults_;
  usage_.sleeps = sleeps_;
  if (const auto& space = task_.resources().space) {
    usage_.peak_resident_bytes = std::max(usage_.peak_resident_bytes, space->peak_resident_bytes());
  }
  return usage_;
}

void Runner::StopClock() {
  Usage();
  cpu_time_base_.reset();
}

}  // namespace kvmsbx
