/* When a secondary thread calls execve, the other threads vanish and it takes over the process id.
 */
#include <dirent.h>

#include "check.h"

static int idle[2];
static void handler(int sig) {}
static void* blocked(void* unused) {
  char c;
  return (void*)read(idle[0], &c, 1);
}

static void* do_exec(void* unused) {
  char pid[16];
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGHUP);
  MUST(pthread_sigmask(SIG_SETMASK, &set, NULL) == 0 && gettid() != getpid());
  snprintf(pid, sizeof pid, "%d", getpid());
  nap_ms(10);
  execl("/proc/self/exe", "again", pid, (char*)NULL);
  FAIL("execve from a secondary thread");
}

static int after_exec(pid_t old_pid) {
  sigset_t set;
  struct sigaction a, b;
  int tasks = 0;
  CHECK(getpid() == old_pid, "the process id is unchanged");
  CHECK(gettid() == old_pid, "the calling thread is now the leader");
  DIR* d = opendir("/proc/self/task");
  MUST(d);
  for (struct dirent* e; (e = readdir(d));) tasks += e->d_name[0] != '.';
  CHECK(tasks == 1, "the other threads are gone");
  MUST(sigprocmask(SIG_BLOCK, NULL, &set) == 0);
  CHECK(sigismember(&set, SIGHUP), "the calling thread's signal mask is kept");
  MUST(sigaction(SIGUSR1, NULL, &a) == 0 && sigaction(SIGUSR2, NULL, &b) == 0);
  CHECK(a.sa_handler == SIG_DFL && b.sa_handler == SIG_IGN,
        "handlers reset and ignored signals stay ignored");
  return 23;
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[0], "again") == 0) return after_exec(atoi(argv[1]));
  pid_t pid = fork();
  if (pid == 0) {
    pthread_t a, b;
    signal(SIGUSR1, handler);
    signal(SIGUSR2, SIG_IGN);
    MUST(pipe(idle) == 0 && pthread_create(&a, NULL, blocked, NULL) == 0);
    MUST(pthread_create(&b, NULL, do_exec, NULL) == 0);
    pthread_join(a, NULL);
    FAIL("the old leader must not run again");
  }
  CHECK(exits_with(pid, 23), "the parent sees only the new program's exit");
  return 0;
}
