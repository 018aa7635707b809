/* What a process builds up over a long life, and what it hands to its children. */
#include <linux/membarrier.h>

#include "check.h"

static void* map_at(uintptr_t hint) {
  return mmap((void*)hint, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Each address needs page tables of its own, and comes round again after they have been freed. */
static int scattered_mappings(void) {
  char* kept = map_at(0x200000000000 + PAGE);
  MUST(kept != MAP_FAILED);
  *kept = 'k';
  int fresh = 1;
  for (uintptr_t i = 0; i < 4000; i++) {
    volatile char* page = map_at(0x200000000000 + (i % 1500 << 30));
    MUST(page != MAP_FAILED);
    fresh &= *page == 0;
    *page = 1;
    MUST(munmap((void*)page, PAGE) == 0);
  }
  return fresh && *kept == 'k';
}

static int timers_sharing_a_signal(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  MUST(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
  for (int bit = 1; bit <= 2; bit++) {
    timer_t timer;
    struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_value.sival_int = bit};
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) == 0);
  }
  nap_ms(20);
  int seen = 0;
  for (siginfo_t info; seen != 3 && sigtimedwait(&set, &info, &(struct timespec){5, 0}) > 0;) {
    seen |= info.si_value.sival_int;
  }
  return seen == 3;
}

int main(void) {
  CHECK(scattered_mappings(), "mappings at ever new addresses start empty and disturb no other");
  CHECK(timers_sharing_a_signal(), "two timers with one signal both report");
  CHECK(FAILS(syscall(SYS_mremap, -PAGE, 0, 2 * PAGE, 0), EFAULT), "the last page cannot be moved");
  MUST(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0);
  pid_t pid = fork();
  if (pid == 0) _exit(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0);
  CHECK(exits_with(pid, 0), "a child keeps the membarrier registration");
  return 0;
}
