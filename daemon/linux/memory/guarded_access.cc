#include "daemon/linux/memory/guarded_access.h"

#include <ucontext.h>

#include <csignal>

// Leaf routines that leave the stack alone, so that the handler can make any of them return false.
asm(R"(
  .pushsection .text
  .globl GuardedCopy, GuardedLoad, GuardedCompareExchange
GuardedCopy:
  mov %rdx, %rcx
  rep movsb
  mov $1, %eax
  ret
GuardedLoad:
  mov (%rdi), %eax
  mov %eax, (%rsi)
  mov $1, %eax
  ret
GuardedCompareExchange:
  mov (%rsi), %eax
  lock cmpxchg %edx, (%rdi)
  mov %eax, (%rsi)
  mov $1, %eax
  ret
GuardedFailure:
  xor %eax, %eax
  ret
  .popsection
)");

namespace kvmsbx {

extern "C" [[gnu::visibility("hidden")]] bool GuardedFailure();

void InstallAccessGuard() {
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    greg_t& rip = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
    const auto failure = reinterpret_cast<greg_t>(&GuardedFailure);
    if (rip >= reinterpret_cast<greg_t>(&GuardedCopy) && rip < failure) {
      rip = failure;
    } else {
      signal(SIGBUS, SIG_DFL);
    }
  };
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace kvmsbx
