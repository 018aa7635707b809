/* FUTEX_REQUEUE and FUTEX_CMP_REQUEUE move sleepers without waking them and return woken plus
 * moved. */
#include <linux/futex.h>
#include <stdatomic.h>

#include "check.h"

#define SLEEPERS 5
static uint32_t entry, first = 11, second;
static atomic_int awake;

static long futex(uint32_t* a, int op, int n, long n2, uint32_t* b, int expect) {
  return syscall(SYS_futex, a, op | FUTEX_PRIVATE_FLAG, n, n2, b, expect);
}

static void* sleeper(void* unused) {
  MUST(futex(&entry, FUTEX_WAIT, 0, 0, NULL, 0) == 0);
  awake++;
  return NULL;
}

static int settles_at(int n) {
  while (awake < n) nap_ms(1);
  nap_ms(20);
  return awake == n;
}

int main(void) {
  pthread_t t[SLEEPERS];
  for (int i = 0; i < SLEEPERS; i++) MUST(pthread_create(t + i, NULL, sleeper, NULL) == 0);
  long moved = 0;
  while (moved < SLEEPERS) {
    long n = futex(&entry, FUTEX_REQUEUE, 0, 100, &first, 0);
    MUST(n >= 0);
    moved += n;
    nap_ms(1);
  }
  CHECK(moved == SLEEPERS && settles_at(0), "requeue with a wake count of zero wakes nobody");
  CHECK(futex(&entry, FUTEX_WAKE, 100, 0, NULL, 0) == 0, "the old word has no sleepers left");
  CHECK(FAILS(futex(&first, FUTEX_CMP_REQUEUE, 1, 2, &second, 12), EAGAIN),
        "a stale value gives EAGAIN");
  CHECK(futex(&first, FUTEX_CMP_REQUEUE, 1, 3, &second, 11) == 4 && settles_at(1),
        "wake one and move three returns four");
  CHECK(futex(&first, FUTEX_WAKE, 100, 0, NULL, 0) == 1 && settles_at(2),
        "one sleeper stayed behind");
  CHECK(futex(&second, FUTEX_WAKE, 100, 0, NULL, 0) == 3 && settles_at(5),
        "three sleepers wake from the new word");
  for (int i = 0; i < SLEEPERS; i++) MUST(pthread_join(t[i], NULL) == 0);
  return 0;
}
