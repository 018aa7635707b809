/* SA_RESTART resumes read and waitpid after a handler, while sleeps, polls and timed socket reads
 * still give EINTR. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "check.h"

static int p[2];
static volatile sig_atomic_t countdown;
static pthread_t target;

/* The blocked call can only finish after several signals have interrupted it. */
static void handler(int sig) {
  if (countdown > 0 && --countdown == 0) MUST(write(p[1], "x", 1) == 1);
}

static void* keep_signalling(void* unused) {
  for (;;) {
    nap_ms(2);
    pthread_kill(target, SIGUSR1);
  }
  return NULL;
}

int main(void) {
  char c;
  int s[2], ep = epoll_create1(0);
  pthread_t t;
  MUST(ep >= 0 && pipe(p) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, s) == 0);
  MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART},
                 NULL) == 0);
  target = pthread_self();
  MUST(pthread_create(&t, NULL, keep_signalling, NULL) == 0);

  countdown = 5;
  CHECK(read(p[0], &c, 1) == 1 && c == 'x', "pipe read restarts");
  pid_t pid = fork();
  if (pid == 0) _exit(read(p[0], &c, 1) == 1 ? 7 : 1);
  countdown = 5;
  CHECK(exits_with(pid, 7), "waitpid restarts");

  struct timespec left = {0};
  CHECK(FAILS(nanosleep(&(struct timespec){10, 0}, &left), EINTR), "nanosleep is not restarted");
  CHECK(left.tv_sec >= 5 && left.tv_sec <= 10, "nanosleep reports the time left");
  CHECK(FAILS(poll(&(struct pollfd){p[0], POLLIN, 0}, 1, -1), EINTR), "poll is not restarted");
  CHECK(FAILS(epoll_wait(ep, &(struct epoll_event){0}, 1, -1), EINTR),
        "epoll_wait is not restarted");
  MUST(setsockopt(s[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){10, 0},
                  sizeof(struct timeval)) == 0);
  CHECK(FAILS(recv(s[0], &c, 1, 0), EINTR), "recv with a timeout is not restarted");

  MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
  CHECK(FAILS(read(p[0], &c, 1), EINTR), "pipe read gives EINTR without SA_RESTART");
  return 0;
}
