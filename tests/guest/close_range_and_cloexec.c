/* close_range closes or marks exactly the given range, and close-on-exec belongs to each
 * descriptor, not to the file. */
#include <linux/close_range.h>

#include "check.h"

static int state(int fd) { return fcntl(fd, F_GETFD); }
static long range(unsigned long lo, unsigned long hi, unsigned flags) {
  return syscall(SYS_close_range, lo, hi, flags);
}

int main(int argc, char** argv) {
  int p[2];
  if (strcmp(argv[0], "after exec") == 0) {
    CHECK(state(40) == 0 && state(47) == 0, "unmarked descriptors survive exec");
    CHECK(state(44) == -1 && state(45) == -1 && state(46) == -1 && state(200) == -1,
          "marked descriptors are closed by exec");
    CHECK(range(3, ~0U, 0) == 0 && state(40) == -1, "everything above stderr can be closed");
    CHECK(pipe(p) == 0 && p[0] == 3 && p[1] == 4,
          "the lowest numbers are free and the process still works");
    pid_t pid = fork();
    if (pid == 0) _exit((int)write(p[1], "x", 1));
    CHECK(exits_with(pid, 1), "fork still works afterwards");
    return 0;
  }
  MUST(pipe2(p, O_CLOEXEC) == 0);
  for (int fd = 40; fd <= 45; fd++) MUST(dup2(p[0], fd) == fd);
  MUST(dup2(p[0], 200) == 200);
  CHECK(state(p[0]) == FD_CLOEXEC && state(40) == 0, "dup2 clears the flag on the copy only");
  CHECK(dup2(p[0], p[0]) == p[0] && state(p[0]) == FD_CLOEXEC, "dup2 onto itself keeps the flag");
  CHECK(FAILS(range(45, 44, 0), EINVAL) && FAILS(range(40, 45, 0x100), EINVAL),
        "a reversed range or unknown flag gives EINVAL");
  CHECK(range(41, 42, 0) == 0 && state(40) == 0 && state(41) == -1 && state(42) == -1 &&
            state(43) == 0,
        "both ends are inclusive");
  CHECK(range(41, 42, 0) == 0, "a range with nothing open succeeds");
  CHECK(range(44, ~0UL, CLOSE_RANGE_CLOEXEC) == 0, "an all-ones upper bound is accepted");
  CHECK(state(43) == 0 && state(44) == FD_CLOEXEC && state(200) == FD_CLOEXEC,
        "CLOSE_RANGE_CLOEXEC marks without closing");
  MUST(fcntl(40, F_DUPFD_CLOEXEC, 46) == 46 && fcntl(44, F_DUPFD, 46) == 47);
  execl("/proc/self/exe", "after exec", (char*)NULL);
  FAIL("execve");
}
