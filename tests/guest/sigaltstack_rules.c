/* The alternate signal stack is per thread, used only with SA_ONSTACK, and locked while a handler
 * runs on it. */
#include "check.h"

#define AUTODISARM ((int)(1U << 31))
static char area[256 * 1024];
static volatile uintptr_t outer_sp, inner_sp;
static volatile int seen_flags, change_errno;

static int inside(uintptr_t p) { return p - (uintptr_t)area < sizeof area; }
static int flags_now(void) {
  stack_t s;
  MUST(sigaltstack(NULL, &s) == 0);
  return s.ss_flags;
}
static void* thread_flags(void* unused) { return (void*)(long)flags_now(); }
static void inner(int sig) { inner_sp = (uintptr_t)__builtin_frame_address(0); }

static void outer(int sig) {
  outer_sp = (uintptr_t)__builtin_frame_address(0);
  seen_flags = flags_now();
  change_errno = sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) ? errno : 0;
  raise(SIGUSR2);
}

int main(void) {
  CHECK(flags_now() == SS_DISABLE, "no alternate stack at start");
  CHECK(FAILS(syscall(SYS_sigaltstack, &(stack_t){.ss_sp = area, .ss_size = 512}, NULL), ENOMEM),
        "tiny stack refused");
  MUST(sigaltstack(&(stack_t){.ss_sp = area, .ss_size = sizeof area}, NULL) == 0);
  MUST(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner}, NULL) == 0);
  raise(SIGUSR2);
  CHECK(inner_sp && !inside(inner_sp), "handler without SA_ONSTACK uses the normal stack");

  MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = outer, .sa_flags = SA_ONSTACK}, NULL) ==
       0);
  MUST(sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner, .sa_flags = SA_ONSTACK}, NULL) ==
       0);
  raise(SIGUSR1);
  CHECK(inside(outer_sp) && seen_flags == SS_ONSTACK,
        "SA_ONSTACK handler runs on it and sees SS_ONSTACK");
  CHECK(change_errno == EPERM, "changing it from the handler gives EPERM");
  CHECK(inside(inner_sp) && inner_sp < outer_sp, "nested handler continues below the first");
  CHECK(flags_now() == 0, "SS_ONSTACK clears on return");

  pthread_t t;
  void* res;
  MUST(pthread_create(&t, NULL, thread_flags, NULL) == 0 && pthread_join(t, &res) == 0);
  CHECK((long)res == SS_DISABLE, "a new thread does not inherit it");
  pid_t pid = fork();
  if (pid == 0) _exit(flags_now());
  CHECK(exits_with(pid, 0), "a forked child inherits it");

  MUST(sigaltstack(&(stack_t){.ss_sp = area, .ss_size = sizeof area, .ss_flags = AUTODISARM},
                   NULL) == 0);
  raise(SIGUSR1);
  CHECK(inside(outer_sp) && seen_flags == SS_DISABLE && change_errno == 0,
        "SS_AUTODISARM disarms it in the handler");
  CHECK(flags_now() == AUTODISARM, "returning from the handler re-arms it");
  return 0;
}
