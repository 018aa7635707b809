/* Once a call that changes a mapping returns, a thread that never stopped running sees the change.
 */
#include <stdatomic.h>

#include "fault.h"

#define ROUNDS 20

enum { READ_ONLY, UNMAPPED, REPLACED, DISCARDED, MOVED };
static char *page, *elsewhere;
static atomic_int touching, changed;

static void map_fresh(char* at) {
  MUST(mmap(at, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
       at);
}

/* Keeps the page in its TLB until the change, and makes no call before it looks again. */
static void* observe(void* change) {
  volatile char* p = page;
  p[0] = 1;
  while (!changed) {
    (void)FAULTS(p[1] = 1);
    touching = 1;
  }
  switch ((long)change) {
    case READ_ONLY:
      return (void*)(long)(FAULTS(p[0] = 2) && p[0] == 1);
    case UNMAPPED:
    case MOVED:
      return (void*)(long)FAULTS((void)p[0]);
    default:
      return (void*)(long)(p[0] == 0);
  }
}

static int seen_every_time(long change) {
  for (int round = 0; round < ROUNDS; round++) {
    pthread_t observer;
    void* seen;
    map_fresh(page);
    touching = changed = 0;
    MUST(pthread_create(&observer, NULL, observe, (void*)change) == 0);
    while (!touching) nap_ms(1);
    if (change == READ_ONLY) MUST(mprotect(page, PAGE, PROT_READ) == 0);
    if (change == UNMAPPED) MUST(munmap(page, PAGE) == 0);
    if (change == REPLACED) map_fresh(page);
    if (change == DISCARDED) MUST(madvise(page, PAGE, MADV_DONTNEED) == 0);
    if (change == MOVED)
      MUST(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    changed = 1;
    MUST(pthread_join(observer, &seen) == 0);
    if (!seen) return 0;
  }
  return 1;
}

int main(void) {
  char* area = mmap(NULL, 5 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(area != MAP_FAILED);
  page = area + PAGE;
  elsewhere = area + 3 * PAGE;
  CHECK(seen_every_time(READ_ONLY), "mprotect");
  CHECK(seen_every_time(UNMAPPED), "munmap");
  CHECK(seen_every_time(REPLACED), "mmap over the page");
  CHECK(seen_every_time(DISCARDED), "MADV_DONTNEED");
  CHECK(seen_every_time(MOVED), "mremap");
  return 0;
}
