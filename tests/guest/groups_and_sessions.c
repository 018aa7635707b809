/* setpgid and setsid keep to their rules, and a stopped group is hung up when it is orphaned. */
#include "check.h"

static int report[2];
static void note(int sig) { MUST(write(report[1], &(char){sig}, 1) == 1); }

static void leave_stopped_child(void) {
  int status;
  MUST(setpgid(0, 0) == 0);
  pid_t child = fork();
  if (child == 0) {
    signal(SIGHUP, note);
    raise(SIGSTOP);
    _exit(0);
  }
  _exit(waitpid(child, &status, WUNTRACED) != child);
}

static void lead_session(void) {
  pid_t me = getpid();
  CHECK(setsid() == me && getsid(0) == me && getpgrp() == me, "setsid makes a session and a group");
  CHECK(FAILS(setsid(), EPERM) && FAILS(setpgid(0, 0), EPERM), "its leader cannot move");
  CHECK(FAILS(setpgid(getppid(), 0), ESRCH) && FAILS(setpgid(0, -1), EINVAL),
        "only the caller and its children can be moved");

  pid_t child = fork();
  if (child == 0) _exit(pause());
  CHECK(FAILS(setpgid(child, getpgid(getppid())), EPERM), "a group of another session is refused");
  CHECK(setpgid(child, 0) == 0 && getpgid(child) == child && getsid(child) == me,
        "a child can be given a group");
  CHECK(setpgid(child, me) == 0 && FAILS(kill(-child, 0), ESRCH), "an empty group is gone");
  MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);

  /* Only output from the new program shows that Linux counts the exec as done. */
  char sig;
  MUST(pipe2(report, O_CLOEXEC) == 0);
  child = fork();
  if (child == 0) {
    MUST(dup2(report[1], 1) == 1);
    _exit(execl("/bin/sh", "sh", "-c", "echo; exec sleep 10", (char*)NULL));
  }
  MUST(close(report[1]) == 0 && read(report[0], &sig, 1) == 1);
  CHECK(FAILS(setpgid(child, 0), EACCES), "a child that has executed cannot be moved");
  MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);

  MUST(pipe(report) == 0);
  child = fork();
  if (child == 0) leave_stopped_child();
  CHECK(exits_with(child, 0) && read(report[0], &sig, 1) == 1 && sig == SIGHUP,
        "an orphaned stopped group is hung up and continued");
  _exit(0);
}

int main(void) {
  pid_t pid = fork();
  if (pid == 0) lead_session();
  return !exits_with(pid, 0);
}
