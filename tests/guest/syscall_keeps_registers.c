/* A call changes only RAX, RCX and R11, whether it is quick, goes to a file, or blocks. */
#include <stddef.h>

#include "check.h"

#define ARITHMETIC_AND_DIRECTION_FLAGS 0xcd5

struct state {
  long general[12], flags, red_zone[16], vector[32];
  long rcx, r11;
};
static struct state before __attribute__((used)), after __attribute__((used));
_Static_assert(offsetof(struct state, vector) == 232 && offsetof(struct state, rcx) == 488, "");

/* Loads `before`, makes the call, and stores `after`. */
long call_with_state(long number);
extern char after_syscall[];
__asm__(
    ".macro each_register move\n"
    "  .set at, 0\n"
    "  .irp r, rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15\n"
    "    \\move movq, \\r\n"
    "    .set at, at + 8\n"
    "  .endr\n"
    "  .set at, 232\n"
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    \\move movups, xmm\\n\n"
    "    .set at, at + 16\n"
    "  .endr\n"
    ".endm\n"
    ".macro load op, r; \\op before+at(%rip), %\\r; .endm\n"
    ".macro save op, r; \\op %\\r, after+at(%rip); .endm\n"
    ".text\n"
    "call_with_state:\n"
    "  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rdi, %rax\n"
    "  pushq before+96(%rip); popfq\n"
    "  .set at, 0\n"
    "  .rept 16; mov before+104+at(%rip), %rcx; mov %rcx, at-128(%rsp); .set at, at + 8; .endr\n"
    "  each_register load\n"
    "  syscall\n"
    "after_syscall:\n"
    "  mov %rcx, after+488(%rip); mov %r11, after+496(%rip)\n"
    "  each_register save\n"
    "  .set at, 0\n"
    "  .rept 16; mov at-128(%rsp), %rcx; mov %rcx, after+104+at(%rip); .set at, at + 8; .endr\n"
    "  pushfq; popq after+96(%rip); cld\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
    "  ret\n");

/* Repeats the call, since a sandbox may treat a hot call site differently. */
static int keeps_state(int times, long result, long number, long a, const void* b, long c, long d) {
  for (int time = 0; time < times; time++) {
    for (size_t i = 0; i < sizeof before; i++) ((char*)&before)[i] = (char)random();
    memcpy(before.general, (long[]){a, (long)b, c, d}, 4 * sizeof(long));
    before.flags &= ARITHMETIC_AND_DIRECTION_FLAGS;
    MUST(call_with_state(number) == result);
    MUST(after.rcx == (long)after_syscall && after.r11 == after.flags);
    after.flags &= ARITHMETIC_AND_DIRECTION_FLAGS;
    if (memcmp(&before, &after, offsetof(struct state, rcx)) != 0) return 0;
  }
  return 1;
}

static void on_signal(int number) { __asm__ volatile("pcmpeqd %%xmm3, %%xmm3" ::: "xmm3"); }

int main(void) {
  sigset_t none = {0};
  struct timespec moment = {0, 100000}, now;
  int null = open("/dev/null", O_WRONLY);
  MUST(null >= 0 && signal(SIGUSR1, on_signal) != SIG_ERR);
  CHECK(keeps_state(3000, getpid(), SYS_getpid, 0, NULL, 0, 0), "getpid");
  CHECK(keeps_state(3000, 0, SYS_rt_sigprocmask, SIG_BLOCK, &none, 0, 8), "rt_sigprocmask");
  CHECK(keeps_state(3000, 0, SYS_clock_gettime, CLOCK_MONOTONIC, &now, 0, 0), "clock_gettime");
  CHECK(keeps_state(3000, 1, SYS_write, null, "x", 1, 0), "write");
  CHECK(keeps_state(3000, -ENOSYS, 9999, 0, NULL, 0, 0), "an unknown call");
  CHECK(keeps_state(50, 0, SYS_nanosleep, (long)&moment, NULL, 0, 0), "nanosleep");
  CHECK(keeps_state(50, 0, SYS_kill, getpid(), (void*)SIGUSR1, 0, 0), "a call that runs a handler");
  return 0;
}
