/* Record locks, open file description locks, flock and leases between processes. */
#include <sys/file.h>

#include "scratch.h"

static int lock(int fd, int command, short type, off_t start, off_t length) {
  return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

/* What another process finds in the way of a write lock from `start` on. */
static int other_sees(int fd, off_t start, short type, off_t first, off_t length) {
  pid_t child = fork();
  if (child) return exits_with(child, 1);
  struct flock seen = {.l_type = F_WRLCK, .l_start = start};
  MUST(fcntl(fd, F_GETLK, &seen) == 0);
  _exit(seen.l_type == type && (type == F_UNLCK || (seen.l_start == first && seen.l_len == length &&
                                                    seen.l_pid == getppid())));
}

int main(void) {
  enter_scratch();
  put("file", "text");
  int fd = open("file", O_RDWR), second = open("file", O_RDWR), step[2];
  char byte;
  MUST(pipe(step) == 0 && lock(fd, F_SETLK, F_WRLCK, 0, 10) == 0);
  MUST(lock(second, F_SETLK, F_WRLCK, 10, 10) == 0);
  CHECK(other_sees(fd, 0, F_WRLCK, 0, 20), "adjacent locks of one process merge");
  MUST(lock(fd, F_SETLK, F_RDLCK, 5, 5) == 0);
  CHECK(other_sees(fd, 5, F_RDLCK, 5, 5) && other_sees(fd, 10, F_WRLCK, 10, 10), "and split");
  MUST(close(dup(second)) == 0);
  CHECK(other_sees(fd, 0, F_UNLCK, 0, 0), "closing any descriptor drops them all");

  MUST(lock(fd, F_SETLK, F_WRLCK, 0, 1) == 0);
  pid_t child = fork();
  if (!child) {
    MUST(FAILS(lock(fd, F_SETLK, F_RDLCK, 0, 1), EAGAIN) && lock(fd, F_SETLK, F_WRLCK, 1, 1) == 0);
    MUST(write(step[1], "", 1) == 1);
    _exit(lock(fd, F_SETLKW, F_WRLCK, 0, 1) == 0 ? 0 : errno);
  }
  MUST(read(step[0], &byte, 1) == 1);
  int refused = FAILS(lock(fd, F_SETLKW, F_WRLCK, 1, 1), EDEADLK);
  MUST(lock(fd, F_SETLK, F_UNLCK, 0, 0) == 0);
  CHECK(exits_with(child, refused ? 0 : EDEADLK), "of two in a deadlock, exactly one is refused");

  MUST(lock(fd, F_OFD_SETLK, F_WRLCK, 0, 0) == 0);
  CHECK(FAILS(lock(second, F_OFD_SETLK, F_RDLCK, 3, 1), EAGAIN), "OFD locks conflict in a process");
  CHECK(FAILS(lock(fd, F_SETLK, F_RDLCK, 3, 1), EAGAIN), "also with its record locks");
  CHECK(flock(fd, LOCK_SH) == 0 && flock(second, LOCK_SH) == 0, "flock is apart, and shares");
  CHECK(FAILS(flock(second, LOCK_EX | LOCK_NB), EWOULDBLOCK), "an exclusive flock does not");
  if (!(child = fork())) _exit(close(fd) || flock(second, LOCK_EX));
  nap_ms(20);
  CHECK(close(fd) == 0 && exits_with(child, 0), "the last close wakes a waiter");
  MUST(close(second) == 0);

  sigset_t io;
  MUST(sigemptyset(&io) == 0 && sigaddset(&io, SIGIO) == 0 && !sigprocmask(SIG_BLOCK, &io, NULL));
  fd = open("file", O_RDONLY);
  MUST(fcntl(fd, F_SETLEASE, F_RDLCK) == 0);
  if (!(child = fork())) _exit(open("file", O_WRONLY) < 0);
  CHECK(sigwaitinfo(&io, NULL) == SIGIO && fcntl(fd, F_GETLEASE) == F_UNLCK, "a lease is broken");
  CHECK(fcntl(fd, F_SETLEASE, F_UNLCK) == 0 && exits_with(child, 0), "and the open then goes on");
  return leave_scratch();
}
