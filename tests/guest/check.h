/* CHECK prints one line per behaviour, MUST guards set-up silently, and a hang ends in SIGALRM. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define FAIL(what) (dprintf(1, "FAIL %s (line %d, errno %d)\n", what, __LINE__, errno), _exit(1))
#define MUST(cond) ((cond) ? (void)0 : FAIL(#cond))
#define CHECK(cond, what) ((cond) ? (void)dprintf(1, "ok %s\n", what) : FAIL(what))
#define FAILS(call, err) (errno = 0, (long)(call) == -1 && errno == (err))

static inline void nap_ms(long ms) {
  nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}
static inline int exits_with(pid_t pid, int code) {
  int st;
  return waitpid(pid, &st, 0) == pid && st == code << 8;
}
static void arm_deadline(void) {
  const char* slowdown = getenv("KVMSBX_TEST_SLOWDOWN");
  alarm(20 * (slowdown ? atoi(slowdown) : 1));
}
__attribute__((constructor)) static void check_init(void) {
  arm_deadline();
  pthread_atfork(NULL, NULL, arm_deadline);
}
