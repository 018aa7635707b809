/* Affinity calls respect the mask size and steer getcpu per thread, and expedited membarrier needs
 * registration first. */
#include <linux/membarrier.h>
#include <sched.h>

#include "check.h"

static long barrier(int cmd) { return syscall(SYS_membarrier, cmd, 0, 0); }
static int allowed(void) {
  cpu_set_t s;
  return sched_getaffinity(0, sizeof s, &s) ? -1 : CPU_COUNT(&s);
}

static void* widen(void* all) {
  long inherited = allowed();
  MUST(sched_setaffinity(0, sizeof(cpu_set_t), all) == 0);
  return (void*)inherited;
}

int main(void) {
  cpu_set_t all, one;
  unsigned char raw[2048];
  memset(raw, 0xee, sizeof raw);
  long n = syscall(SYS_sched_getaffinity, 0, 1024, raw);
  CHECK(n >= 8 && n <= 1024 && n % 8 == 0 && raw[n] == 0xee,
        "the raw call returns the number of bytes it wrote");
  CHECK(FAILS(syscall(SYS_sched_getaffinity, 0, 1023, raw), EINVAL),
        "a size that is not whole words gives EINVAL");
  MUST(sched_getaffinity(0, sizeof all, &all) == 0);
  CHECK(CPU_COUNT(&all) >= 1 && CPU_COUNT(&all) <= sysconf(_SC_NPROCESSORS_CONF),
        "the mask fits the processor count");
  CPU_ZERO(&one);
  CHECK(FAILS(sched_setaffinity(0, sizeof one, &one), EINVAL), "an empty mask gives EINVAL");

  int short_ok = 1, follows = 1;
  for (unsigned cpu = 0, tried = 0, got; cpu < CPU_SETSIZE && tried < 4; cpu++) {
    if (!CPU_ISSET(cpu, &all)) continue;
    tried++;
    memset(raw, 0xff, sizeof raw);
    memset(raw, 0, cpu / 8);
    raw[cpu / 8] = 1 << cpu % 8;
    short_ok &= syscall(SYS_sched_setaffinity, 0, cpu / 8 + 1, raw) == 0 && allowed() == 1;
    follows &= syscall(SYS_getcpu, &got, NULL, NULL) == 0 && got == cpu;
    follows &= getcpu(&got, NULL) == 0 && got == cpu && sched_getcpu() == (int)cpu;
  }
  CHECK(short_ok, "a short mask is accepted and bytes past it are ignored");
  CHECK(follows, "getcpu and sched_getcpu report the pinned processor");
  pthread_t t;
  void* inherited;
  MUST(pthread_create(&t, NULL, widen, &all) == 0 && pthread_join(t, &inherited) == 0);
  CHECK((long)inherited == 1 && allowed() == 1,
        "a thread inherits the mask and changes only its own");

  long have = barrier(MEMBARRIER_CMD_QUERY);
  CHECK(have > 0 && (have & MEMBARRIER_CMD_PRIVATE_EXPEDITED),
        "membarrier offers the private expedited command");
  CHECK(FAILS(barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED), EPERM),
        "it gives EPERM before registration");
  CHECK(barrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 &&
            barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0,
        "it works after registration");
  return 0;
}
