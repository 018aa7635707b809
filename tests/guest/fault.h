/* FAULTS(statement) is true if the statement raises a signal, which is then described in `fault`.
 */
#include <setjmp.h>
#include <ucontext.h>

#include "check.h"

static __thread struct {
  sigjmp_buf back;
  int signal, code;
  void* address;
  greg_t rip;
} fault;

static void record_fault(int signal, siginfo_t* info, void* context) {
  fault.signal = signal;
  fault.code = info->si_code;
  fault.address = info->si_addr;
  fault.rip = ((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP];
  siglongjmp(fault.back, 1);
}

__attribute__((constructor)) static void catch_faults(void) {
  struct sigaction action = {.sa_sigaction = record_fault, .sa_flags = SA_SIGINFO | SA_NODEFER};
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    MUST(sigaction(signals[i], &action, NULL) == 0);
}

#define FAULTS(...)                      \
  ({                                     \
    volatile int faulted = 1;            \
    if (sigsetjmp(fault.back, 0) == 0) { \
      __VA_ARGS__;                       \
      faulted = 0;                       \
    }                                    \
    faulted;                             \
  })
