#include "daemon/linux/task/mailbox.h"

#include <algorithm>

#include "daemon/linux/memory/guarded_access.h"
#include "daemon/linux/task/host_thread.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/scheduler.h"
#include "daemon/linux/time/clock.h"

namespace kvmsbx {
namespace {

using vcpu::CallState;

constexpr Nanos kClaimWait = 10 * kMicrosecond;
constexpr Nanos kFinishWait = 300 * kMicrosecond;
// Calls further apart than this are not worth spinning for.
constexpr Nanos kIdleLimit = 400 * kMicrosecond;
constexpr Nanos kYieldEvery = 10 * kMicrosecond;
// A pause this long in the spin means that something else wanted the processor.
constexpr Nanos kDisplaced = 500 * kMicrosecond;
constexpr Nanos kShortestRest = 250 * kMicrosecond;
constexpr Nanos kLongestRest = 64 * kMillisecond;
// A spell of spinning has paid for its waking after this many calls, and for a displacement after
// many more.
constexpr uint64_t kCallsPerWake = 2, kCallsPerDisplacement = 64;

}  // namespace

void Mailbox::Enable() {
  if (CPU_COUNT(&HostCpus()) < 2) return;
  common_.claim_ticks = ToCycles(kClaimWait);
  common_.finish_ticks = ToCycles(kFinishWait);
  enabled_ = RunOnHostThread([this] { Main(); }).ok();
}

void Mailbox::Open(uint32_t vcpu, Runner& runner, vcpu::Slot& slot) {
  if (!enabled_) return;
  Line& line = lines_[vcpu];
  line.runner = &runner;
  line.slot.store(&slot, std::memory_order_relaxed);
  line.state.store(kOpen, std::memory_order_release);
  open_lines_[vcpu / 64] |= uint64_t{1} << vcpu % 64;
}

void Mailbox::Close(uint32_t vcpu) {
  if (!enabled_) return;
  open_lines_[vcpu / 64] &= ~(uint64_t{1} << vcpu % 64);
  std::atomic<uint32_t>& state = lines_[vcpu].state;
  for (uint32_t seen = kOpen; !state.compare_exchange_strong(seen, kClosed); seen = kOpen) {
    if (seen == kAwaited || state.compare_exchange_strong(seen, kAwaited)) SleepOn(state, kAwaited);
  }
}

bool Mailbox::HasFreeProcessor() const {
  static const int processors = CPU_COUNT(&HostCpus());
  return scheduler_.running() < processors;
}

void Mailbox::NoteExit(CallState state, uint64_t gap) {
  if (thread_ == 0 || wanted_ != 0 || state == CallState::kBounced) return;
  if (gap > ToCycles(kIdleLimit) || Cycles() < rest_until_ || !HasFreeProcessor()) return;
  // The host likes to wake a thread on its waker's processor, which is the one place it is useless.
  if (const int cpu = sched_getcpu(); avoided_cpu_.exchange(cpu) != cpu) {
    cpu_set_t others = HostCpus();
    CPU_CLR(static_cast<size_t>(cpu), &others);
    sched_setaffinity(thread_, sizeof others, &others);
  }
  wanted_ = 1;
  WakeSleeper(wanted_);
}

bool Mailbox::Serve(Line& line) {
  // Until the line is ours, its slot may be freed and its page put to any use.
  uint32_t peeked = 0;
  if (!GuardedLoad(reinterpret_cast<const uint32_t*>(&line.slot.load()->state), &peeked) ||
      CallState{peeked} != CallState::kPosted) {
    return false;
  }
  if (uint32_t open = kOpen; !line.state.compare_exchange_strong(open, kServing)) return false;
  vcpu::Slot& slot = *line.slot;
  CallState posted = CallState::kPosted;
  const bool done = slot.state.compare_exchange_strong(posted, CallState::kClaimed) &&
                    line.runner->ServeFromMailbox(slot);
  if (line.state.exchange(kOpen) == kAwaited) WakeSleeper(line.state);
  return done;
}

int Mailbox::Sweep() {
  int served = 0;
  for (size_t word = 0; word < open_lines_.size(); ++word) {
    for (uint64_t bits = open_lines_[word]; bits != 0; bits &= bits - 1) {
      served += Serve(lines_[word * 64 + static_cast<size_t>(__builtin_ctzll(bits))]) ? 1 : 0;
    }
  }
  return served;
}

Mailbox::Ending Mailbox::Spin(uint64_t& served) {
  const uint64_t idle_limit = ToCycles(kIdleLimit), yield_every = ToCycles(kYieldEvery);
  const uint64_t displaced = ToCycles(kDisplaced);
  uint64_t last_call = Cycles(), last_look = last_call;
  for (unsigned spins = 1;; ++spins) {
    if (const int count = Sweep(); count > 0) {
      served += static_cast<uint64_t>(count);
      last_call = last_look = Cycles();
      if (!HasFreeProcessor()) return Ending::kIdle;
    }
    __builtin_ia32_pause();
    if (spins % 16 != 0 || Cycles() - last_look < yield_every) continue;
    sched_yield();
    const uint64_t now = Cycles();
    if (now - std::exchange(last_look, now) > displaced) return Ending::kCrowded;
    if (now - last_call > idle_limit || !HasFreeProcessor()) return Ending::kIdle;
  }
}

void Mailbox::Main() {
  thread_ = HostThreadId();
  Nanos rest = 0;
  for (;;) {
    while (wanted_ == 0) SleepOn(wanted_, 0);
    common_.mailbox_awake = true;
    uint64_t served = 0;
    const Ending ending = Spin(served);
    common_.mailbox_awake = false;
    Sweep();
    const bool paid = served >= (ending == Ending::kIdle ? kCallsPerWake : kCallsPerDisplacement);
    rest = paid ? rest / 4 : std::clamp(2 * rest, kShortestRest, kLongestRest);
    rest_until_ = Cycles() + (paid ? 0 : ToCycles(rest));
    wanted_ = 0;
  }
}

}  // namespace kvmsbx
