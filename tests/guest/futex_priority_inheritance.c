/* Priority-inheritance futexes keep the owner's tid in the word, refuse misuse, and hand the lock
 * to the waiter. */
#include <linux/futex.h>

#include "check.h"

static volatile uint32_t word;
static pthread_mutex_t mutex;
static long total;

static long pi(int op, struct timespec* ts) {
  return syscall(SYS_futex, &word, op | FUTEX_PRIVATE_FLAG, 0, ts, NULL, 0);
}
static int mine(void) { return (word & FUTEX_TID_MASK) == (uint32_t)gettid(); }

static void* outsider(void* unused) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  CHECK(FAILS(pi(FUTEX_UNLOCK_PI, NULL), EPERM), "only the owner may unlock");
  CHECK(FAILS(pi(FUTEX_TRYLOCK_PI, NULL), EAGAIN), "trylock of a held lock gives EAGAIN");
  CHECK(FAILS(pi(FUTEX_LOCK_PI, &now), ETIMEDOUT), "the timeout is an absolute wall-clock time");
  return NULL;
}

static void* contender(void* unused) {
  MUST(pi(FUTEX_LOCK_PI, NULL) == 0 && mine() && pi(FUTEX_UNLOCK_PI, NULL) == 0);
  return NULL;
}

static void* adder(void* unused) {
  for (int i = 0; i < 200; i++) {
    MUST(pthread_mutex_lock(&mutex) == 0);
    long seen = total;
    if (i % 50 == 0) nap_ms(1);
    total = seen + 1;
    MUST(pthread_mutex_unlock(&mutex) == 0);
  }
  return NULL;
}

int main(void) {
  pthread_t t[3];
  CHECK(FAILS(pi(FUTEX_UNLOCK_PI, NULL), EPERM), "unlocking a free word gives EPERM");
  CHECK(pi(FUTEX_LOCK_PI, NULL) == 0 && mine(), "locking stores the caller's tid");
  CHECK(FAILS(pi(FUTEX_LOCK_PI, NULL), EDEADLK), "locking twice gives EDEADLK");
  MUST(pthread_create(t, NULL, outsider, NULL) == 0 && pthread_join(t[0], NULL) == 0);
  CHECK(pi(FUTEX_UNLOCK_PI, NULL) == 0 && word == 0, "unlocking with no waiter clears the word");

  word = gettid();
  MUST(pthread_create(t, NULL, contender, NULL) == 0);
  while (!(word & FUTEX_WAITERS)) nap_ms(1);
  CHECK(mine(), "a waiter sets FUTEX_WAITERS on a lock taken in user space");
  MUST(pi(FUTEX_UNLOCK_PI, NULL) == 0);
  CHECK(pthread_join(t[0], NULL) == 0 && word == 0, "unlocking hands the lock over");

  pthread_mutexattr_t attr;
  MUST(pthread_mutexattr_init(&attr) == 0 &&
       pthread_mutexattr_setprotocol(&attr, PTHREAD_PRIO_INHERIT) == 0);
  MUST(pthread_mutex_init(&mutex, &attr) == 0);
  for (int i = 0; i < 3; i++) MUST(pthread_create(t + i, NULL, adder, NULL) == 0);
  for (int i = 0; i < 3; i++) MUST(pthread_join(t[i], NULL) == 0);
  CHECK(total == 600, "a PTHREAD_PRIO_INHERIT mutex excludes under contention");
  return 0;
}
