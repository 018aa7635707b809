#include "daemon/linux/signal/signal_set.h"

#include <algorithm>
#include <cstring>

namespace kvmsbx {
namespace {

// Raised by an instruction, so delivered before any other.
constexpr SignalSet kSynchronous = SignalBit(SIGSEGV) | SignalBit(SIGBUS) | SignalBit(SIGILL) |
                                   SignalBit(SIGTRAP) | SignalBit(SIGFPE) | SignalBit(SIGSYS);

siginfo_t Blank(int signal, int code) {
  siginfo_t info;
  std::memset(&info, 0, sizeof info);
  info.si_signo = signal;
  info.si_code = code;
  return info;
}

}  // namespace

siginfo_t KernelSignal(int signal) { return Blank(signal, SI_KERNEL); }

siginfo_t UserSignal(int signal, int code, pid_t sender, uid_t uid) {
  siginfo_t info = Blank(signal, code);
  info.si_pid = sender;
  info.si_uid = uid;
  return info;
}

siginfo_t FaultSignal(int signal, int code, uint64_t address) {
  siginfo_t info = Blank(signal, code);
  std::memcpy(static_cast<void*>(&info.si_addr), &address, sizeof address);
  return info;
}

void SignalQueue::Push(const siginfo_t& info) {
  const SignalSet bit = SignalBit(info.si_signo);
  if (info.si_signo < kFirstRealtimeSignal && (pending_ & bit) != 0 &&
      (info.si_code != SI_TIMER || FindTimer(info.si_timerid) != nullptr || size() >= kMaxSize)) {
    return;
  }
  pending_ |= bit;
  queue_.push_back(info);
}

std::optional<siginfo_t> SignalQueue::Pop(SignalSet wanted) {
  wanted &= pending_;
  if (wanted == 0) return std::nullopt;
  if ((wanted & kSynchronous) != 0) wanted &= kSynchronous;
  const int signal = __builtin_ctzll(wanted) + 1;
  const auto matches = [signal](const siginfo_t& info) { return info.si_signo == signal; };
  const auto first = std::find_if(queue_.begin(), queue_.end(), matches);
  const siginfo_t info = *first;
  const auto rest = queue_.erase(first);
  if (std::none_of(rest, queue_.end(), matches)) pending_ &= ~SignalBit(signal);
  return info;
}

void SignalQueue::Discard(SignalSet signals) {
  if ((pending_ & signals) == 0) return;
  pending_ &= ~signals;
  std::erase_if(queue_, [signals](const siginfo_t& info) {
    return (SignalBit(info.si_signo) & signals) != 0;
  });
}

siginfo_t* SignalQueue::FindTimer(int timer_id) {
  for (siginfo_t& info : queue_) {
    if (info.si_code == SI_TIMER && info.si_timerid == timer_id) return &info;
  }
  return nullptr;
}

}  // namespace kvmsbx
