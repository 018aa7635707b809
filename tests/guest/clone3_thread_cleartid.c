/* A clone3 thread gets its stack and TLS base, and on exit its tid word is cleared and woken so the
 * stack can be freed. */
#include <linux/futex.h>
#include <linux/sched.h>

#include "check.h"

#define STACK (16 * PAGE)
static struct { uint64_t sp, tls_word, tid, go; } volatile report;

/* The new thread records what it sees, yields until released, and exits; it never enters libc. */
static long start_thread(struct clone_args* args) {
  long ret;
  __asm__ volatile(
      "syscall\ntest %%rax,%%rax\njnz 3f\n"
      "mov %%rsp,(%%rbx)\npushq %%fs:0\npopq 8(%%rbx)\n"
      "mov %[gettid],%%eax\nsyscall\nmov %%rax,16(%%rbx)\n"
      "1: mov %[yield],%%eax\nsyscall\ncmpq $0,24(%%rbx)\nje 1b\n"
      "mov %[exit],%%eax\nxor %%edi,%%edi\nsyscall\n3:"
      : "=a"(ret)
      : "0"((long)SYS_clone3), "D"(args), "S"(sizeof *args),
        "b"(&report), [gettid] "i"(SYS_gettid), [yield] "i"(SYS_sched_yield), [exit] "i"(SYS_exit)
      : "rcx", "r11", "memory", "cc");
  return ret;
}

int main(void) {
  static uint64_t tls_block[64];
  static volatile int tid_word;
  int stored = 1, placed = 1, own_tls = 1, cleared = 1;

  CHECK(FAILS(syscall(SYS_clone3, &(struct clone_args){0}, 8), EINVAL),
        "a short argument block gives EINVAL");
  for (int round = 0; round < 40; round++) {
    char* stack =
        mmap(NULL, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    MUST(stack != MAP_FAILED);
    tls_block[0] = 1000 + round;
    report.go = 0;
    long tid = start_thread(&(struct clone_args){
        .flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                 CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
        .parent_tid = (uintptr_t)&tid_word,
        .child_tid = (uintptr_t)&tid_word,
        .stack = (uintptr_t)stack,
        .stack_size = STACK,
        .tls = (uintptr_t)tls_block});
    MUST(tid > 0);
    stored &= tid_word == tid;
    report.go = 1;
    while (tid_word == tid) syscall(SYS_futex, &tid_word, FUTEX_WAIT, tid, NULL, NULL, 0);
    MUST(munmap(stack, STACK) == 0);
    cleared &= tid_word == 0;
    stored &= report.tid == (uint64_t)tid && tid != getpid();
    placed &= report.sp == (uintptr_t)stack + STACK;
    own_tls &= report.tls_word == tls_block[0];
  }
  CHECK(stored, "the tid is stored before clone3 returns and matches gettid");
  CHECK(placed, "the thread starts at stack plus stack_size");
  CHECK(own_tls, "CLONE_SETTLS sets the FS base");
  CHECK(cleared, "exit clears the tid word and wakes the waiter");
  return 0;
}
