/* Robust mutexes outlive their owners, FUTEX_WAKE_OP computes, and bitsets choose who wakes. */
#include <linux/futex.h>

#include "check.h"

static int word;

static long futex(int* first, int op, int value, long value2, int* second, int value3) {
  return syscall(SYS_futex, first, op | FUTEX_PRIVATE_FLAG, value, value2, second, value3);
}

static void* die_holding(void* mutex) {
  MUST(pthread_mutex_lock(mutex) == 0);
  return NULL;
}

static void* wait_on_bit_two(void* unused) {
  MUST(futex(&word, FUTEX_WAIT_BITSET, word, 0, NULL, 2) == 0);
  return NULL;
}

static void check_robust(void) {
  pthread_mutex_t* mutex =
      mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t kind;
  pthread_t owner;
  MUST(pthread_mutexattr_init(&kind) == 0 &&
       pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0 &&
       pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0 &&
       pthread_mutex_init(mutex, &kind) == 0);
  MUST(pthread_create(&owner, NULL, die_holding, mutex) == 0 && pthread_join(owner, NULL) == 0);
  CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD, "a thread ended with the mutex");
  MUST(pthread_mutex_consistent(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);

  int locked[2];
  char byte;
  MUST(pipe(locked) == 0);
  if (fork() == 0) {
    die_holding(mutex);
    MUST(write(locked[1], "x", 1) == 1);
    nap_ms(50);
    raise(SIGKILL);
  }
  MUST(read(locked[0], &byte, 1) == 1);
  CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD, "a killed process wakes the waiter");
}

int main(void) {
  check_robust();

  pthread_t waiter;
  int unrelated = 0, woken = 0;
  MUST(pthread_create(&waiter, NULL, wait_on_bit_two, NULL) == 0);
  /* Requeueing to the same word counts its waiters. */
  while (futex(&word, FUTEX_CMP_REQUEUE, 0, 1, &word, 0) == 0) nap_ms(1);
  CHECK(futex(&word, FUTEX_WAKE_BITSET, 1, 0, NULL, 5) == 0, "other bits wake nobody");
  woken = (int)futex(&unrelated, FUTEX_WAKE_OP, 1, 1, &word,
                     FUTEX_OP(FUTEX_OP_ADD, 3, FUTEX_OP_CMP_NE, 0));
  CHECK(woken == 0 && word == 3, "a false comparison still changes the word");
  woken = (int)futex(&unrelated, FUTEX_WAKE_OP, 1, 1, &word,
                     FUTEX_OP(FUTEX_OP_XOR, 1, FUTEX_OP_CMP_EQ, 3));
  CHECK(woken == 1 && word == 2 && pthread_join(waiter, NULL) == 0, "a true one wakes its waiter");
  return 0;
}
