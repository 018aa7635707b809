/* A pty enforces its foreground group with SIGTTOU, signals it on resize and Ctrl-C, and gives EIO
 * only after the far side closes. */
#include <sys/ioctl.h>
#include <termios.h>

#include "check.h"

static int next_signal(int sig) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, sig);
  return sigtimedwait(&set, NULL, &(struct timespec){5, 0});
}

static void shell(int master) {
  int st;
  sigset_t set;
  sigemptyset(&set);
  MUST(sigprocmask(SIG_SETMASK, &set, NULL) == 0 && setsid() > 0);
  signal(SIGTTOU, SIG_DFL);
  int tty = open(ptsname(master), O_RDWR);
  CHECK(tty >= 0 && tcgetpgrp(tty) == getpgrp(),
        "opening it after setsid makes it the controlling terminal");

  pid_t job = fork();
  if (job == 0) {
    MUST(setpgid(0, 0) == 0);
    tcsetpgrp(tty, getpgrp());
    _exit(1);
  }
  MUST(waitpid(job, &st, WUNTRACED) == job);
  CHECK(WIFSTOPPED(st) && WSTOPSIG(st) == SIGTTOU,
        "a background tcsetpgrp stops the job with SIGTTOU");
  CHECK(tcgetpgrp(tty) == getpgrp(), "the foreground group did not change");
  MUST(kill(job, SIGKILL) == 0 && waitpid(job, &st, 0) == job);

  job = fork();
  if (job == 0) {
    sigaddset(&set, SIGTTOU);
    sigaddset(&set, SIGWINCH);
    sigaddset(&set, SIGINT);
    MUST(setpgid(0, 0) == 0 && sigprocmask(SIG_SETMASK, &set, NULL) == 0);
    CHECK(tcsetpgrp(tty, getpgrp()) == 0 && tcgetpgrp(master) == getpgrp(),
          "with SIGTTOU blocked the job takes the foreground");
    CHECK(sigpending(&set) == 0 && !sigismember(&set, SIGTTOU), "no SIGTTOU is left pending");
    MUST(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 31, .ws_col = 97}) == 0);
    CHECK(next_signal(SIGWINCH) == SIGWINCH, "a resize sends SIGWINCH to the foreground group");
    MUST(write(master, "\3", 1) == 1);
    CHECK(next_signal(SIGINT) == SIGINT, "Ctrl-C sends SIGINT to the foreground group");
    _exit(0);
  }
  _exit(!exits_with(job, 0));
}

int main(void) {
  char buf[64];
  int master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  MUST(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0);
  CHECK(FAILS(read(master, buf, 1), EAGAIN),
        "the master just has no data before the far side is opened");
  pid_t pid = fork();
  if (pid == 0) shell(master);
  MUST(exits_with(pid, 0) && fcntl(master, F_SETFL, 0) == 0);
  long n;
  while ((n = read(master, buf, sizeof buf)) > 0)
    ;
  CHECK(n == -1 && errno == EIO, "the master gives EIO after the far side is closed");
  return 0;
}
