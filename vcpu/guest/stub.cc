// Runs inside the guest, in ring 3, on every system call. It answers those that concern only the
// thread itself and posts others to the mailbox. It is an accelerator and guards nothing.
#include <sys/syscall.h>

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

bool AnswerByMailbox(Slot& slot) {
  const Common& common = GuestCommon();
  if (!common.mailbox_awake || slot.attention != 0) return false;
  if (Common::Has(common.exit_only_calls, slot.frame.rax)) return false;
  slot.state.store(CallState::kPosted, std::memory_order_release);
  CallState state = SpinWhile(slot, CallState::kPosted, common.claim_ticks);
  if (state == CallState::kPosted &&
      slot.state.compare_exchange_strong(state, CallState::kMissed)) {
    return false;
  }
  if (state == CallState::kClaimed) state = SpinWhile(slot, state, common.finish_ticks);
  return state == CallState::kDone;
}

}  // namespace

extern "C" int HandleCall(Slot& slot) {
  if (!Common::Has(GuestCommon().watched_calls, slot.frame.rax) && AnswerHere(slot)) {
    slot.state.store(CallState::kDone, std::memory_order_relaxed);
    return STUB_FINISHED;
  }
  return AnswerByMailbox(slot) ? STUB_FINISHED : STUB_UNFINISHED;
}

}  // namespace kvmsbx::vcpu
