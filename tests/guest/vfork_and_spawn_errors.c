/* vfork suspends the parent and shares only memory, which is how posix_spawn learns that the exec
 * failed. */
#include <spawn.h>

#include "check.h"

static volatile int mailbox;
static void handler(int sig) {}

int main(int argc, char** argv) {
  if (strcmp(argv[0], "spawned") == 0) {
    char c;
    return read(0, &c, 1) == 1 ? c : 1;
  }
  int p[2];
  struct sigaction now;
  MUST(pipe(p) == 0);
  signal(SIGUSR1, handler);
  pid_t pid = vfork();
  if (pid == 0) {
    nap_ms(30);
    mailbox = getpid();
    close(p[0]);
    signal(SIGUSR1, SIG_IGN);
    _exit(5);
  }
  CHECK(pid > 0 && mailbox == pid, "the parent waits and then sees the child's store");
  CHECK(fcntl(p[0], F_GETFD) == 0, "the child's close does not reach the parent");
  CHECK(sigaction(SIGUSR1, NULL, &now) == 0 && now.sa_handler == handler,
        "the child's sigaction does not reach the parent");
  MUST(exits_with(pid, 5));

  char* args[] = {"spawned", NULL};
  posix_spawn_file_actions_t bad, good;
  CHECK(posix_spawn(&pid, "/no/such/program", NULL, NULL, args, environ) == ENOENT,
        "a missing program gives ENOENT");
  CHECK(posix_spawn(&pid, "/tmp", NULL, NULL, args, environ) == EACCES, "a directory gives EACCES");
  MUST(posix_spawn_file_actions_init(&bad) == 0 &&
       posix_spawn_file_actions_adddup2(&bad, 200, 0) == 0);
  close(200);
  CHECK(posix_spawn(&pid, "/proc/self/exe", &bad, NULL, args, environ) == EBADF,
        "a failed file action gives its errno");
  CHECK(FAILS(waitpid(-1, NULL, WNOHANG), ECHILD), "failed spawns leave no child behind");

  MUST(posix_spawn_file_actions_init(&good) == 0 &&
       posix_spawn_file_actions_adddup2(&good, p[0], 0) == 0);
  MUST(posix_spawn(&pid, "/proc/self/exe", &good, NULL, args, environ) == 0);
  CHECK(write(p[1], "\52", 1) == 1 && exits_with(pid, 42),
        "the parent resumes at exec, before the child exits");
  return 0;
}
