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

constexpr Nanos kFinishWait = 300 * kMicrosecond;
// Each call served earns the time of the exit that it saved, to be spent waiting for more. These
// are how many such times the thread starts with, and may hold.
constexpr uint64_t kFirstCredit = 16, kMostCredit = 64;
constexpr Nanos kMeterSpan = 2 * kMillisecond;
constexpr Nanos kYieldEvery = 10 * kMicrosecond;
// A pause this long in the spin means that something else wanted the processor.
constexpr Nanos kDisplaced = 500 * kMicrosecond;
constexpr Nanos kShortestRest = 250 * kMicrosecond;
constexpr Nanos kLongestRest = 64 * kMillisecond;
// A spell of spinning has paid for its waking after this many calls, and for a displacement after
// many more.
constexpr uint64_t kCallsPerWake = 2, kCallsPerDisplacement = 64;

}  // namespace

void Mailbox::Enable(uint64_t exit_cycles) {
  processors_ = CPU_COUNT(&HostCpus());
  if (processors_ < 2) return;
  exit_cycles_ = exit_cycles;
  common_.claim_ticks = exit_cycles / 2;
  common_.finish_ticks = ToCycles(kFinishWait);
  common_.futex_ticks = 2 * exit_cycles;
  enabled_ = RunOnHostThread([this] { Main(); }).ok();
}

void Mailbox::Open(uint32_t vcpu, Runner& runner, vcpu::Slot& slot) {
  if (!enabled_) return;
  if (wanted_ != 0 && HasProcessor()) KeepOffThisProcessor();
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

bool Mailbox::HasProcessor() const { return scheduler_.running() < processors_; }

// The host likes to wake a thread on its waker's processor, which is the one place it is useless.
void Mailbox::KeepOffThisProcessor() {
  const int cpu = sched_getcpu();
  if (avoided_cpu_ == cpu) return;
  avoided_cpu_ = cpu;
  cpu_set_t others = HostCpus();
  CPU_CLR(static_cast<size_t>(cpu), &others);
  sched_setaffinity(thread_, sizeof others, &others);
}

void Mailbox::Reserve(bool reserved) {
  if (reserved_ == reserved) return;
  absl::MutexLock lock(&reservation_mutex_);
  reserved_ = reserved;
  scheduler_.SetLimit(reserved ? static_cast<size_t>(processors_) - 1 : 0);
}

void Mailbox::Review(uint64_t now, uint64_t calls) {
  meter_.calls += calls;
  const uint64_t span = now - meter_.start;
  if (span < ToCycles(kMeterSpan)) return;
  meter_.start = now;
  // As exits, the calls would keep most of a processor busy.
  Reserve(meter_.calls.exchange(0) * exit_cycles_ > span * 3 / 4);
}

void Mailbox::NoteExit(uint64_t gap) {
  if (thread_ == 0 || wanted_ != 0 || gap > kMostCredit * exit_cycles_) return;
  const uint64_t now = Cycles();
  if (now < rest_until_) return;
  Review(now, 1);
  if (!reserved_ && !HasProcessor()) return;
  KeepOffThisProcessor();
  wanted_ = 1;
  WakeSleeper(wanted_);
}

bool Mailbox::Serve(Line& line) {
  // Until the line is ours, its slot may be freed and its page put to any use.
  uint32_t peeked = 0;
  GuardedLoad(reinterpret_cast<const uint32_t*>(&line.slot.load()->state), &peeked);
  CallState posted{peeked};
  if (posted != CallState::kPosted && posted != CallState::kPostedWithContext) return false;
  if (uint32_t open = kOpen; !line.state.compare_exchange_strong(open, kServing)) return false;
  const bool done = line.slot.load()->state.compare_exchange_strong(posted, CallState::kClaimed) &&
                    line.runner->ServeFromMailbox(posted == CallState::kPostedWithContext);
  if (line.state.exchange(kOpen) == kAwaited) WakeSleeper(line.state);
  return done;
}

uint64_t Mailbox::Sweep() {
  uint64_t served = 0;
  for (size_t word = 0; word < open_lines_.size(); ++word) {
    for (uint64_t bits = open_lines_[word]; bits != 0; bits &= bits - 1) {
      served += Serve(lines_[word * 64 + static_cast<size_t>(__builtin_ctzll(bits))]) ? 1 : 0;
    }
  }
  return served;
}

Mailbox::Ending Mailbox::Spin(uint64_t& served) {
  const uint64_t yield_every = ToCycles(kYieldEvery), displaced = ToCycles(kDisplaced);
  uint64_t last_look = Cycles(), credit_end = last_look + kFirstCredit * exit_cycles_, reviewed = 0;
  for (unsigned spins = 1;; ++spins) {
    const uint64_t count = Sweep();
    served += count;
    if (count > 0) {
      last_look = Cycles();
      credit_end = std::min(std::max(credit_end, last_look) + count * exit_cycles_,
                            last_look + kMostCredit * exit_cycles_);
    }
    __builtin_ia32_pause();
    if (spins % 32 != 0) continue;
    uint64_t now = Cycles();
    Review(now, served - std::exchange(reviewed, served));
    if (!reserved_ && !HasProcessor()) return Ending::kIdle;
    if (now - last_look < yield_every) continue;
    spare_time_();
    sched_yield();
    now = Cycles();
    if (now - std::exchange(last_look, now) > displaced) return Ending::kDisplaced;
    if (now > credit_end) return Ending::kIdle;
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
    Reserve(false);
    const bool paid = served >= (ending == Ending::kIdle ? kCallsPerWake : kCallsPerDisplacement);
    rest = paid ? rest / 4 : std::clamp(2 * rest, kShortestRest, kLongestRest);
    rest_until_ = Cycles() + (paid ? 0 : ToCycles(rest));
    wanted_ = 0;
  }
}

}  // namespace kvmsbx
