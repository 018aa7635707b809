/* Vector registers, MXCSR and the x87 control word survive a signal handler; the control words pass
 * to threads and children. */
#include "check.h"

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define ALL LOW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define LOAD(mov, reg, list) ".irp n," list "\n" mov " \\n*64(%%rsi),%%" reg "\\n\n.endr\n"
#define SAVE(mov, reg, list) ".irp n," list "\n" mov " %%" reg "\\n,\\n*64(%%rdi)\n.endr\n"
#define SPIN "cmpl $0,%0\nje 2f\nmovl $2,%0\n1: pause\ncmpl $2,%0\nje 1b\n2:\n"
#define ROUND_TRIP(mov, reg, list)                                                           \
  __asm__ volatile(LOAD(mov, reg, list) SPIN SAVE(mov, reg, list)                            \
                   : "+m"(*gate)                                                             \
                   : "S"(in), "D"(out)                                                       \
                   : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
                     "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

static unsigned char pattern[2048], junk[2048], want[2048], got[2048], scratch[2048];
static volatile int stage, no_wait;
static volatile unsigned long in_handler;
static pthread_t target;

/* Fills the widest registers the CPU has; if *gate is set, spins until a handler has run; then
 * dumps them. */
static void round_trip(const void* in, void* out, volatile int* gate) {
  if (__builtin_cpu_supports("avx512f"))
    ROUND_TRIP("vmovdqu64", "zmm", ALL);
  else if (__builtin_cpu_supports("avx"))
    ROUND_TRIP("vmovdqu", "ymm", LOW);
  else
    ROUND_TRIP("movdqu", "xmm", LOW);
}

/* MXCSR without its sticky flags in the upper half, the x87 control word in the lower half. */
static unsigned long controls(void) {
  unsigned mxcsr;
  unsigned short cw;
  __asm__ volatile("stmxcsr %0\nfnstcw %1" : "=m"(mxcsr), "=m"(cw));
  return (mxcsr & 0xffc0UL) << 16 | cw;
}

static void set_controls(unsigned mxcsr, unsigned short cw) {
  __asm__ volatile("ldmxcsr %0\nfldcw %1" ::"m"(mxcsr), "m"(cw));
}

static void handler(int sig) {
  in_handler = controls();
  set_controls(0x3f80, 0x077f);
  round_trip(junk, scratch, &no_wait);
  stage = 3;
}

static void* interrupter(void* unused) {
  while (stage != 2) nap_ms(1);
  pthread_kill(target, SIGUSR1);
  return (void*)controls();
}

int main(void) {
  CHECK(controls() == 0x1f80037f, "a program starts with MXCSR 0x1f80 and x87 control 0x37f");
  for (int i = 0; i < 2048; i++) pattern[i] = i % 251 + 1;
  memset(junk, 0xff, sizeof junk);
  round_trip(pattern, want, &no_wait);
  MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
  set_controls(0xffc0, 0x0e7f);

  pthread_t t;
  void* in_thread;
  target = pthread_self();
  stage = 1;
  MUST(pthread_create(&t, NULL, interrupter, NULL) == 0);
  round_trip(pattern, got, &stage);
  MUST(pthread_join(t, &in_thread) == 0);
  CHECK(memcmp(want, got, sizeof got) == 0, "all vector registers are restored at full width");
  CHECK(in_handler == 0x1f80037f, "a handler starts with default control words");
  CHECK(controls() == 0xffc00e7f, "control words are restored after the handler");
  CHECK((unsigned long)in_thread == 0xffc00e7f, "a new thread inherits the control words");
  pid_t pid = fork();
  if (pid == 0) _exit(controls() != 0xffc00e7f);
  CHECK(exits_with(pid, 0), "a forked child inherits the control words");
  return 0;
}
