/* System calls honour page protections: a bad buffer gives EFAULT or a short count, never a signal.
 */
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "check.h"

static void crashed(int sig) { FAIL("a system call raised a fault signal"); }

int main(void) {
  char* good = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(good != MAP_FAILED);
  memset(good, 'x', 4 * PAGE);
  char *none = good + PAGE, *gone = good + 2 * PAGE, *readonly = good + 3 * PAGE, c;
  MUST(mprotect(none, PAGE, PROT_NONE) == 0 && munmap(gone, PAGE) == 0 &&
       mprotect(readonly, PAGE, PROT_READ) == 0);
  signal(SIGSEGV, crashed);
  signal(SIGBUS, crashed);
  int p[2], q[2], s[2];
  MUST(pipe(p) == 0 && pipe(q) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, s) == 0);

  CHECK(FAILS(syscall(SYS_write, q[1], gone, 1), EFAULT), "write from an unmapped page");
  CHECK(FAILS(syscall(SYS_write, q[1], none, 1), EFAULT), "write from a PROT_NONE page");
  CHECK(FAILS(syscall(SYS_write, q[1], NULL, 1), EFAULT), "write from a null pointer");
  MUST(write(p[1], "k", 1) == 1);
  CHECK(FAILS(syscall(SYS_read, p[0], readonly, 1), EFAULT) && *readonly == 'x',
        "read into a read-only page");
  CHECK(read(p[0], &c, 1) == 1 && c == 'k', "the failed read did not consume the byte");
  CHECK(FAILS(syscall(SYS_fstat, p[0], readonly), EFAULT), "fstat into a read-only page");
  CHECK(FAILS(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, none), EFAULT),
        "clock_gettime into a PROT_NONE page");
  CHECK(FAILS(syscall(SYS_poll, none, 1, 0), EFAULT), "poll on an unreadable array");
  CHECK(FAILS(syscall(SYS_rt_sigprocmask, -1, none, NULL, 8), EFAULT),
        "sigprocmask reads the set before judging the mode");
  CHECK(FAILS(syscall(SYS_rt_sigprocmask, -1, good, NULL, 8), EINVAL),
        "the same call on a readable set gives EINVAL");

  CHECK(FAILS(syscall(SYS_access, none - 3, F_OK), EFAULT), "a path that runs off its page");
  memcpy(none - 2, "/", 2);
  CHECK(access(none - 2, F_OK) == 0, "a path that ends on the last byte of its page works");
  MUST(write(s[1], "abc", 3) == 3);
  CHECK(syscall(SYS_read, s[0], none - 8, 100) == 3 && memcmp(none - 8, "abc", 3) == 0,
        "a short read ignores the unusable tail of its buffer");
  return 0;
}
