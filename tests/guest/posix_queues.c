/* POSIX message queues: order, limits, readiness and notification. */
#include <mqueue.h>
#include <poll.h>
#include <semaphore.h>

#include "check.h"

static sem_t notified;
static void on_message(union sigval value) { sem_post(value.sival_ptr); }

static short ready(int fd) {
  struct pollfd p = {fd, POLLIN | POLLOUT};
  MUST(poll(&p, 1, 0) >= 0);
  return p.revents;
}

int main(void) {
  char name[32], text[16];
  unsigned priority;
  snprintf(name, sizeof name, "/posix_queues.%d", getpid());
  mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){0, 3, 8});
  mqd_t reader = mq_open(name, O_RDONLY | O_NONBLOCK);
  CHECK(mq_unlink(name) == 0 && FAILS(mq_open(name, O_RDWR), ENOENT), "a queue outlives its name");
  CHECK(ready(queue) == POLLOUT && FAILS(mq_receive(reader, text, 8, NULL), EAGAIN), "empty");
  CHECK(FAILS(mq_send(reader, "", 0, 0), EBADF) && FAILS(mq_send(queue, name, 9, 0), EMSGSIZE),
        "checks");
  MUST(mq_send(queue, "a", 1, 1) == 0 && mq_send(queue, "b", 1, 5) == 0 &&
       mq_send(queue, "c", 1, 5) == 0);
  CHECK(ready(queue) == POLLIN &&
            FAILS(mq_timedsend(queue, "", 0, 0, &(struct timespec){1}), ETIMEDOUT),
        "full");
  for (int i = 0; i < 3; ++i) MUST(mq_receive(reader, text + i, 8, &priority) == 1);
  CHECK(memcmp(text, "bca", 3) == 0 && priority == 1, "by priority, then in order");

  sigset_t set;
  siginfo_t info;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  sigprocmask(SIG_BLOCK, &set, NULL);
  struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
  CHECK(mq_notify(queue, &event) == 0 && FAILS(mq_notify(queue, &event), EBUSY), "one subscriber");
  pid_t child = fork();
  if (child == 0) _exit(mq_send(queue, "d", 1, 0));
  MUST(sigwaitinfo(&set, &info) == SIGUSR1 && exits_with(child, 0));
  CHECK(info.si_code == SI_MESGQ && info.si_pid == child && info.si_int == 42, "by signal");
  MUST(mq_receive(queue, text, 8, NULL) == 1 && sem_init(&notified, 0, 0) == 0);
  event = (struct sigevent){.sigev_notify = SIGEV_THREAD,
                            .sigev_notify_function = on_message,
                            .sigev_value.sival_ptr = &notified};
  CHECK(mq_notify(queue, &event) == 0 && mq_send(queue, "e", 1, 0) == 0 && sem_wait(&notified) == 0,
        "by thread");
}
