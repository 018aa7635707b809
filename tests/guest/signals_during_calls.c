/* Signals that land anywhere in a stream of calls are all delivered, and no call is lost or
 * doubled. */
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "check.h"

#define SIGNALS 400

static pthread_t target;
static sem_t handled;
static atomic_int done;
static int counter, in_order = 1, next_value;
static atomic_ulong added;

static void add_one(void) {
  MUST(eventfd_write(counter, 1) == 0);
  added++;
}

static void on_signal(int number, siginfo_t* info, void* context) {
  in_order &= info->si_value.sival_int == next_value++;
  add_one();
  sem_post(&handled);
}

static void* send_signals(void* unused) {
  for (int i = 0; i < SIGNALS; i += 2) {
    MUST(pthread_sigqueue(target, SIGRTMIN, (union sigval){i}) == 0);
    MUST(pthread_sigqueue(target, SIGRTMIN, (union sigval){i + 1}) == 0);
    MUST(sem_wait(&handled) == 0 && sem_wait(&handled) == 0);
  }
  done = 1;
  return NULL;
}

static void spin(void) {}

static void toggle_mask(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGRTMIN);
  MUST(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0);
  unsigned long before = added;
  MUST(getppid() >= 0 && added == before);
  MUST(pthread_sigmask(SIG_UNBLOCK, &set, NULL) == 0);
}

static int survives(void (*work)(void)) {
  pthread_t sender;
  eventfd_t total;
  added = 0;
  done = next_value = 0;
  MUST(pthread_create(&sender, NULL, send_signals, NULL) == 0);
  while (!done) work();
  MUST(pthread_join(sender, NULL) == 0 && eventfd_read(counter, &total) == 0);
  return in_order && next_value == SIGNALS && total == added;
}

int main(void) {
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  target = pthread_self();
  counter = eventfd(0, 0);
  MUST(counter >= 0 && sem_init(&handled, 0, 0) == 0 && sigaction(SIGRTMIN, &action, NULL) == 0);
  CHECK(survives(spin), "a thread that makes no call");
  CHECK(survives(add_one), "a thread that writes");
  CHECK(survives(toggle_mask), "a thread that blocks and unblocks the signal");
  return 0;
}
