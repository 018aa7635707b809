/* Two thousand threads can be alive and blocked at once, each with its own tid and thread-local
 * storage. */
#include <semaphore.h>

#include "check.h"

#define COUNT 2000
static pthread_t threads[COUNT];
static pid_t tids[COUNT];
static sem_t arrived, release;
static int p[2];
static __thread volatile long own;

static void* worker(void* arg) {
  char c;
  own = (long)arg;
  tids[own] = gettid();
  sem_post(&arrived);
  if (own % 2)
    MUST(read(p[0], &c, 1) == 0);
  else
    MUST(sem_wait(&release) == 0);
  return (void*)own;
}

static int by_value(const void* a, const void* b) { return *(const pid_t*)a - *(const pid_t*)b; }

int main(void) {
  pthread_attr_t attr;
  int distinct = 1, kept = 1;
  MUST(pipe(p) == 0 && sem_init(&arrived, 0, 0) == 0 && sem_init(&release, 0, 0) == 0);
  MUST(pthread_attr_init(&attr) == 0 && pthread_attr_setstacksize(&attr, 64 * 1024) == 0);
  long made = 0;
  while (made < COUNT && pthread_create(threads + made, &attr, worker, (void*)made) == 0) made++;
  CHECK(made == COUNT, "2000 threads created");
  for (int i = 0; i < COUNT; i++) MUST(sem_wait(&arrived) == 0);
  qsort(tids, COUNT, sizeof *tids, by_value);
  for (int i = 1; i < COUNT; i++) distinct &= tids[i] != tids[i - 1];
  CHECK(distinct, "all ran while the rest were blocked, with distinct tids");

  close(p[1]);
  for (int i = 0; i < COUNT / 2; i++) sem_post(&release);
  for (long i = 0; i < COUNT; i++) {
    void* res;
    MUST(pthread_join(threads[i], &res) == 0);
    kept &= (long)res == i;
  }
  CHECK(kept, "all woke and joined with their thread-local value intact");
  return 0;
}
