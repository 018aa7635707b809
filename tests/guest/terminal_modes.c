/* A pty's names, read modes, signal characters, background rules and hangup. */
#include <pty.h>
#include <sys/stat.h>

#include "check.h"

static int master, slave;
static volatile sig_atomic_t seen[NSIG];

static void note(int sig) { seen[sig]++; }
static void type(const char* keys) { MUST(write(master, keys, strlen(keys)) > 0); }

static int arrives(int sig) {
  for (int i = 0; i < 500 && !seen[sig]; i++) nap_ms(10);
  int count = seen[sig];
  seen[sig] = 0;
  return count;
}

static void set_modes(tcflag_t local, int min, int time) {
  struct termios modes;
  MUST(tcgetattr(slave, &modes) == 0);
  modes.c_lflag = local;
  modes.c_cc[VMIN] = min;
  modes.c_cc[VTIME] = time;
  MUST(tcsetattr(slave, TCSAFLUSH, &modes) == 0);
}

static void read_modes(void) {
  char buf[16];
  set_modes(0, 0, 0);
  CHECK(read(slave, buf, sizeof buf) == 0, "with no minimum and no time, a read does not wait");
  set_modes(0, 0, 1);
  CHECK(read(slave, buf, sizeof buf) == 0, "a timed read ends empty");
  set_modes(0, 5, 1);
  type("ab");
  CHECK(read(slave, buf, sizeof buf) == 2, "a pause after some bytes ends a read");
  set_modes(0, 3, 0);
  type("a");
  pid_t typist = fork();
  if (typist == 0) {
    nap_ms(50);
    type("bc");
    _exit(0);
  }
  CHECK(read(slave, buf, sizeof buf) == 3 && exits_with(typist, 0), "a read waits for its minimum");
}

static void signal_characters(void) {
  char buf[16];
  signal(SIGINT, note);
  signal(SIGQUIT, note);
  set_modes(ICANON | IEXTEN | ISIG, 1, 0);
  type("\26\3\n");
  CHECK(read(slave, buf, sizeof buf) == 2 && buf[0] == 3 && !seen[SIGINT], "Ctrl-V quotes Ctrl-C");
  type("lost\34kept\n");
  CHECK(arrives(SIGQUIT) && read(slave, buf, sizeof buf) == 5,
        "Ctrl-\\ signals and drops the line");
  set_modes(0, 1, 0);
  type("\3");
  CHECK(read(slave, buf, sizeof buf) == 1 && !seen[SIGINT], "in raw mode Ctrl-C is a byte");
}

static int in_background(int sig, int ignored, int writes) {
  int status;
  char byte = 'x';
  pid_t job = fork();
  if (job == 0) {
    MUST(setpgid(0, 0) == 0);
    signal(sig, ignored ? SIG_IGN : SIG_DFL);
    _exit((writes ? write(slave, &byte, 1) : read(slave, &byte, 1)) == 1 ? 0 : errno);
  }
  MUST(waitpid(job, &status, WUNTRACED) == job);
  if (!WIFSTOPPED(status)) return WEXITSTATUS(status);
  MUST(kill(job, SIGKILL) == 0 && waitpid(job, NULL, 0) == job);
  return -WSTOPSIG(status);
}

static void lead_session(void) {
  struct stat by_name, by_fd;
  MUST(setsid() > 0 && openpty(&master, &slave, NULL, NULL, NULL) == 0);
  MUST(stat(ptsname(master), &by_name) == 0 && fstat(slave, &by_fd) == 0);
  CHECK(strcmp(ttyname(slave), ptsname(master)) == 0 && by_name.st_rdev == by_fd.st_rdev &&
            by_name.st_uid == getuid(),
        "the slave has a name and belongs to its opener");
  CHECK(FAILS(open("/dev/tty", O_RDWR), ENXIO) && FAILS(tcgetpgrp(slave), ENOTTY),
        "a new session has no terminal");
  CHECK(ioctl(slave, TIOCSCTTY, 0) == 0 && tcgetsid(slave) == getpid() &&
            tcgetpgrp(open("/dev/tty", O_RDWR)) == getpid(),
        "TIOCSCTTY gives it one");
  read_modes();
  signal_characters();

  CHECK(in_background(SIGTTIN, 0, 0) == -SIGTTIN && in_background(SIGTTIN, 1, 0) == EIO,
        "a background read stops, or fails if it cannot");
  CHECK(in_background(SIGTTOU, 0, 1) == 0, "a background write goes through");
  set_modes(TOSTOP, 1, 0);
  CHECK(in_background(SIGTTOU, 0, 1) == -SIGTTOU && in_background(SIGTTOU, 1, 1) == 0,
        "with TOSTOP it stops, unless it ignores that");

  char byte;
  signal(SIGHUP, note);
  MUST(close(master) == 0);
  CHECK(arrives(SIGHUP) && read(slave, &byte, 1) == 0 && FAILS(write(slave, "x", 1), EIO) &&
            FAILS(open("/dev/tty", O_RDWR), ENXIO),
        "closing the master hangs up the session");
  _exit(0);
}

int main(void) {
  pid_t pid = fork();
  if (pid == 0) lead_session();
  return !exits_with(pid, 0);
}
