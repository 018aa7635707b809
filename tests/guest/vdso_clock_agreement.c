/* The vDSO is present and its clocks agree with the system calls and never run backwards, across
 * threads and fork. */
#include <sys/auxv.h>
#include <sys/time.h>

#include "check.h"

static long published;

static long reading(clockid_t id, int by_syscall) {
  struct timespec t;
  MUST((by_syscall ? syscall(SYS_clock_gettime, id, &t) : clock_gettime(id, &t)) == 0);
  MUST(t.tv_nsec >= 0 && t.tv_nsec < 1000000000);
  return t.tv_sec * 1000000000 + t.tv_nsec;
}

static int interleaves(clockid_t id) {
  long last = 0;
  for (int i = 0; i < 2000; i++) {
    long now = reading(id, i & 1);
    if (now < last) return 0;
    last = now;
  }
  return 1;
}

static void* race(void* unused) {
  for (int i = 0; i < 50000; i++) {
    long theirs = __atomic_load_n(&published, __ATOMIC_SEQ_CST), now = reading(CLOCK_MONOTONIC, 0);
    if (now < theirs) return "backwards";
    __atomic_store_n(&published, now, __ATOMIC_SEQ_CST);
  }
  return NULL;
}

int main(void) {
  const char* image = (const char*)getauxval(AT_SYSINFO_EHDR);
  CHECK(image && memcmp(image, "\177ELF", 4) == 0, "AT_SYSINFO_EHDR points at an ELF image");
  CHECK(interleaves(CLOCK_MONOTONIC), "CLOCK_MONOTONIC agrees both ways");
  CHECK(interleaves(CLOCK_MONOTONIC_RAW), "CLOCK_MONOTONIC_RAW agrees both ways");
  CHECK(interleaves(CLOCK_MONOTONIC_COARSE), "CLOCK_MONOTONIC_COARSE agrees both ways");
  CHECK(interleaves(CLOCK_BOOTTIME), "CLOCK_BOOTTIME agrees both ways");
  struct timeval tv;
  long wall = reading(CLOCK_REALTIME, 1) / 1000000000;
  MUST(gettimeofday(&tv, NULL) == 0);
  CHECK(labs(tv.tv_sec - wall) <= 2 && labs(time(NULL) - wall) <= 2,
        "gettimeofday and time match CLOCK_REALTIME");
  CHECK(FAILS(clock_gettime(1000, &(struct timespec){0}), EINVAL), "an unknown clock gives EINVAL");

  pthread_t t;
  void* theirs;
  MUST(pthread_create(&t, NULL, race, NULL) == 0);
  void* ours = race(NULL);
  CHECK(pthread_join(t, &theirs) == 0 && !ours && !theirs,
        "no thread reads a time before one already published");

  long before = reading(CLOCK_MONOTONIC, 0);
  pid_t pid = fork();
  if (pid == 0) {
    nap_ms(20);
    _exit(!(reading(CLOCK_MONOTONIC, 0) >= before + 20000000 && interleaves(CLOCK_MONOTONIC)));
  }
  CHECK(exits_with(pid, 0), "the clock keeps running in a forked child");
  return 0;
}
