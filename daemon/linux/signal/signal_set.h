// Signal numbers, sets and queues, in the kernel's layout.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <vector>

namespace kvmsbx {

using SignalSet = uint64_t;

inline constexpr int kMaxSignal = 64;
inline constexpr int kFirstRealtimeSignal = 32;

constexpr SignalSet SignalBit(int signal) { return SignalSet{1} << (signal - 1); }

inline constexpr SignalSet kUnblockable = SignalBit(SIGKILL) | SignalBit(SIGSTOP);

// What the kernel itself sends, as for a terminal's SIGINT.
siginfo_t KernelSignal(int signal);
// What one process sends to another.
siginfo_t UserSignal(int signal, int code, pid_t sender, uid_t uid);
// What an instruction raises.
siginfo_t FaultSignal(int signal, int code, uint64_t address);

// The kernel's struct sigaction.
struct SignalAction {
  static constexpr uint64_t kDefault = 0, kIgnore = 1;

  uint64_t handler = kDefault;
  uint64_t flags = 0;
  uint64_t restorer = 0;
  SignalSet mask = 0;
};

// The signals that wait for one thread, or for any thread of a process.
class SignalQueue {
 public:
  static constexpr size_t kMaxSize = 32768;  // Whatever RLIMIT_SIGPENDING says.

  SignalSet pending() const { return pending_; }
  size_t size() const { return queue_.size(); }

  // A standard signal that is pending already is dropped, unless it is from another timer.
  void Push(const siginfo_t& info);
  // The signal of `wanted` that Linux would deliver first.
  std::optional<siginfo_t> Pop(SignalSet wanted);
  void Discard(SignalSet signals);
  // The queued signal of a POSIX timer, or null.
  siginfo_t* FindTimer(int timer_id);

 private:
  SignalSet pending_ = 0;
  std::vector<siginfo_t> queue_;
};

}  // namespace kvmsbx
