/* hold_threads COUNT: has that many threads alive at once, then joins them. */
#include "../guest/check.h"

static pthread_barrier_t all_alive;

static void* wait_for_the_rest(void* own) {
  pthread_barrier_wait(&all_alive);
  return own;
}

int main(int argc, char** argv) {
  MUST(argc == 2);
  alarm(0);
  int count = atoi(argv[1]), joined = 0;
  pthread_t* threads = calloc(count, sizeof *threads);
  pthread_attr_t small;
  MUST(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16 * PAGE) == 0);
  MUST(threads && pthread_barrier_init(&all_alive, NULL, count) == 0);
  for (int i = 0; i < count; i++)
    MUST(pthread_create(threads + i, &small, wait_for_the_rest, threads + i) == 0);
  for (int i = 0; i < count; i++) {
    void* result;
    joined += pthread_join(threads[i], &result) == 0 && result == threads + i;
  }
  printf("%d joined\n", joined);
  return 0;
}
