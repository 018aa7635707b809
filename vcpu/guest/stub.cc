// Runs inside the guest, in ring 3, on every system call. It answers those that concern only the
// thread itself and posts others to the mailbox. It is an accelerator and guards nothing.
#include <linux/futex.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>

#include "vcpu/guest/abi.h"

extern "C" bool CopyWord(uint64_t to, uint64_t from);

namespace kvmsbx::vcpu {
namespace {

bool InProgram(uint64_t address) { return address <= kUserTop - sizeof(uint64_t); }

bool Load(uint64_t address, uint64_t& value) {
  return InProgram(address) && CopyWord(reinterpret_cast<uint64_t>(&value), address);
}

bool Store(uint64_t address, uint64_t value) {
  return InProgram(address) && CopyWord(address, reinterpret_cast<uint64_t>(&value));
}

// Anything unusual is left to the monitor, before any change is made.
bool ChangeSignalMask(Slot& slot) {
  const auto [how, set_address, old_address, size, fifth, sixth] = slot.frame.args;
  if (size != sizeof(uint64_t)) return false;
  const uint64_t old = slot.blocked_signals.load(std::memory_order_relaxed);
  uint64_t mask = old;
  if (set_address != 0) {
    if (how > SIG_SETMASK || !Load(set_address, mask)) return false;
    if (how == SIG_BLOCK) mask |= old;
    if (how == SIG_UNBLOCK) mask = old & ~mask;
    mask &= ~(uint64_t{1} << (SIGKILL - 1) | uint64_t{1} << (SIGSTOP - 1));
  }
  if (old_address != 0 && !Store(old_address, old)) return false;
  // A sender sets pending_signals and then reads the mask, so one of us sees the other.
  slot.blocked_signals = mask;
  if ((slot.pending_signals & ~mask) != 0) slot.attention = 1;
  return true;
}

// Whether a wait has ended already, because its word changed during a short spin. Spins that fail
// use up the thread's credit, and then it only tries now and then.
bool FutexChanges(Slot& slot, uint64_t address, uint32_t expected) {
  constexpr int32_t kFullCredit = 4, kRetryAfter = 16;
  const uint64_t ticks = GuestCommon().futex_ticks;
  if (slot.futex_credit < -kRetryAfter) slot.futex_credit = 0;
  const uint64_t limit = slot.futex_credit-- >= 0 ? ticks : 0;
  const uint64_t start = __builtin_ia32_rdtsc();
  for (uint64_t pair = 0; Load(address & ~uint64_t{7}, pair) && slot.attention == 0;) {
    if (static_cast<uint32_t>(pair >> address % 8 * 8) != expected) {
      slot.futex_credit = kFullCredit;
      return true;
    }
    if (__builtin_ia32_rdtsc() - start >= limit) break;
    __builtin_ia32_pause();
  }
  return false;
}

bool AnswerFutex(Slot& slot) {
  const auto [address, wide_operation, value, timeout, other, bitset] = slot.frame.args;
  const auto operation = static_cast<int>(wide_operation);
  if (address % sizeof(uint32_t) != 0 || !InProgram(address)) return false;
  if (operation == FUTEX_WAKE_PRIVATE) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (GuestCommon().futex_sleepers[Common::FutexBucket(address)] != 0) return false;
    slot.frame.rax = 0;
    return true;
  }
  const bool waits =
      (operation & ~FUTEX_PRIVATE_FLAG) == FUTEX_WAIT ||
      ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET && static_cast<uint32_t>(bitset) != 0);
  if (!waits || timeout != 0 || !FutexChanges(slot, address, static_cast<uint32_t>(value)))
    return false;
  slot.frame.rax = static_cast<uint64_t>(-EAGAIN);
  return true;
}

// Rewriting a site costs about as much as this many slow `syscall` instructions.
void CountSite(Slot& slot) {
  constexpr uint32_t kHotCalls = 48;
  const auto site = static_cast<uint32_t>(slot.frame.rip);
  SiteCount& count = slot.sites[site * 0x9e37'79b1 >> 28];
  // A cold site wears a count down, and takes its place only at zero.
  if (count.site != site && count.calls > 0) {
    count.calls = count.calls >= kHotCalls ? 0 : count.calls - 1;
    return;
  }
  count.site = site;
  // Unwinders know the return from a signal handler by its bytes.
  if (++count.calls != kHotCalls || slot.frame.rax == SYS_rt_sigreturn) return;
  slot.hot_site = slot.frame.rip - 2;
  slot.attention = 1;
}

bool AnswerHere(Slot& slot) {
  const auto answer = [&slot](uint64_t result) {
    slot.frame.rax = result;
    return true;
  };
  switch (slot.frame.rax) {
    case SYS_getpid:
      return answer(slot.pid);
    case SYS_gettid:
      return answer(slot.tid);
    case SYS_getppid:
      return answer(slot.parent_pid);
    case SYS_getuid:
      return answer(slot.uid);
    case SYS_geteuid:
      return answer(slot.euid);
    case SYS_getgid:
      return answer(slot.gid);
    case SYS_getegid:
      return answer(slot.egid);
    case SYS_rt_sigprocmask:
      return ChangeSignalMask(slot) && answer(0);
    case SYS_futex:
      return AnswerFutex(slot);
    default:
      return false;
  }
}

// Spins while the call is in `state`, for at most `ticks`, and returns the state it is then in.
CallState SpinWhile(const Slot& slot, CallState state, uint64_t ticks) {
  const uint64_t start = __builtin_ia32_rdtsc();
  for (unsigned spins = 1;; ++spins) {
    const CallState now = slot.state.load(std::memory_order_acquire);
    if (now != state) return now;
    if (spins % 16 == 0 && __builtin_ia32_rdtsc() - start > ticks) return now;
    __builtin_ia32_pause();
  }
}

CallState Post(Slot& slot, CallState posted) {
  const Common& common = GuestCommon();
  slot.state.store(posted, std::memory_order_release);
  CallState state = SpinWhile(slot, posted, common.claim_ticks);
  if (state == posted && slot.state.compare_exchange_strong(state, CallState::kMissed)) {
    return CallState::kMissed;
  }
  return state == CallState::kClaimed ? SpinWhile(slot, state, common.finish_ticks) : state;
}

}  // namespace

extern "C" int HandleCall(Slot& slot, bool by_instruction) {
  const Common& common = GuestCommon();
  const uint64_t number = slot.frame.rax;
  slot.frame.finished = 0;
  if (by_instruction && common.wants_hot_sites) CountSite(slot);
  if (Common::Has(common.watched_calls, number) || !AnswerHere(slot)) {
    if (!common.mailbox_awake || slot.attention != 0 ||
        Common::Has(common.exit_only_calls, number)) {
      return STUB_UNFINISHED;
    }
    if (Common::Has(common.context_calls, number)) {
      return common.can_save_context ? STUB_NEEDS_CONTEXT : STUB_UNFINISHED;
    }
    if (Post(slot, CallState::kPosted) != CallState::kDone) return STUB_UNFINISHED;
  }
  slot.frame.finished = 1;
  // A signal is the usual reason for attention, and the mailbox thread can deliver it.
  const bool signalled = slot.attention != 0 && slot.hot_site == 0;
  return signalled && common.mailbox_awake && common.can_save_context ? STUB_NEEDS_CONTEXT
                                                                      : STUB_FINISHED;
}

extern "C" bool PostWithContext(Slot& slot) {
  return Post(slot, CallState::kPostedWithContext) == CallState::kDoneWithContext;
}

}  // namespace kvmsbx::vcpu
