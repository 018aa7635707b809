/* crowded KIND COUNT: prints the nanoseconds of one operation while COUNT others of its kind exist.
 * The kinds are mappings, fds and threads. With "workers", COUNT threads each do the same sum. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MUST(ok) ((ok) ? (void)0 : (perror(#ok), _exit(1)))
#define ROUNDS 2000

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec * 1e9 + (double)t.tv_nsec;
}

static void* sleeper(void* keep) {
  while (keep) pause();
  return NULL;
}

static void* worker(void* unused) {
  volatile uint64_t result;
  uint64_t x = 1;
  for (long i = 0; i < 200000000; i++) x = (x ^ x >> 7) * 3 + 1;
  result = x;
  return result ? unused : NULL;
}

static pthread_t start(void* (*body)(void*), void* argument) {
  pthread_attr_t small;
  pthread_t thread;
  MUST(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 65536) == 0);
  MUST(pthread_create(&thread, &small, body, argument) == 0);
  return thread;
}

static void mapping(int keep) {
  static int turn; /* Neighbours that differ are not joined. */
  void* page = mmap(NULL, 4096, turn++ % 2 ? PROT_READ : PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(page != MAP_FAILED && (keep || munmap(page, 4096) == 0));
}

static void fd(int keep) {
  int opened = open("/bin/sh", O_RDONLY);
  MUST(opened >= 0 && (keep || close(opened) == 0));
}

static void thread(int keep) {
  static char stay;
  pthread_t started = start(sleeper, keep ? &stay : NULL);
  MUST(keep || pthread_join(started, NULL) == 0);
}

int main(int argc, char** argv) {
  MUST(argc == 3);
  int count = atoi(argv[2]);
  double started = now();
  if (strcmp(argv[1], "workers") == 0) {
    pthread_t workers[count];
    for (int i = 0; i < count; i++) workers[i] = start(worker, NULL);
    for (int i = 0; i < count; i++) MUST(pthread_join(workers[i], NULL) == 0);
    return printf("%.0f\n", now() - started) < 0;
  }
  void (*make)(int) = argv[1][0] == 'm' ? mapping : argv[1][0] == 'f' ? fd : thread;
  for (int i = 0; i < count; i++) make(1);
  sleep(count / 5000); /* New threads settle. */
  started = now();
  for (int i = 0; i < ROUNDS; i++) make(0);
  return printf("%.0f\n", (now() - started) / ROUNDS) < 0;
}
