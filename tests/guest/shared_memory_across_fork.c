/* Anonymous MAP_SHARED memory stays shared after fork, futex wake-ups included, while MAP_PRIVATE
 * memory is a snapshot. */
#include <semaphore.h>
#include <stdatomic.h>

#include "check.h"

#define SIZE (128L << 20)
struct board {
  sem_t to_child, to_parent;
  atomic_int sum;
};
static int global = 1;

static void add_many(struct board* b) {
  for (int i = 0; i < 20000; i++) b->sum++;
}

int main(void) {
  char* shared = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  volatile char* private =
      mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(shared != MAP_FAILED && private != MAP_FAILED);
  struct board* b = (struct board*)shared;
  MUST(sem_init(&b->to_child, 1, 0) == 0 && sem_init(&b->to_parent, 1, 0) == 0);
  private[0] = 'a';

  pid_t pid = fork();
  if (pid == 0) {
    MUST(sem_wait(&b->to_child) == 0);
    CHECK(shared[SIZE / 2] == 'p', "the child sees a page the parent first touched after fork");
    CHECK(private[0] == 'a', "the child does not see the parent's later private store");
    shared[SIZE - 1] = 'c';
    private[1] = 'c';
    global = 2;
    nap_ms(20);
    sem_post(&b->to_parent);
    add_many(b);
    _exit(munmap(shared, SIZE) != 0);
  }
  shared[SIZE / 2] = 'p';
  private[0] = 'b';
  nap_ms(20);
  sem_post(&b->to_child);
  CHECK(sem_wait(&b->to_parent) == 0,
        "a process-shared semaphore wakes sleepers in both directions");
  add_many(b);
  MUST(exits_with(pid, 0));
  CHECK(b->sum == 40000, "atomic updates from both processes add up");
  CHECK(shared[SIZE - 1] == 'c', "the child's shared store outlives its munmap and exit");
  CHECK(private[1] == 0 && global == 1, "the child's private stores stay private");
  return 0;
}
