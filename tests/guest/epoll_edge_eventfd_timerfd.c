/* Edge-triggered epoll reports every eventfd write even if never drained, and a timerfd set in the
 * past fires at once. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "check.h"

static int ep, ev;

/* Returns the tag of the one ready item, or 0 if there is none. */
static uint64_t ready(int ms) {
  struct epoll_event e[4];
  int n = epoll_wait(ep, e, 4, ms);
  MUST(n == 0 || (n == 1 && e[0].events == EPOLLIN));
  return n ? e[0].data.u64 : 0;
}

static void watch(int op, int fd, uint32_t how, uint64_t tag) {
  MUST(epoll_ctl(ep, op, fd, &(struct epoll_event){.events = EPOLLIN | how, .data.u64 = tag}) == 0);
}

static void* late_write(void* unused) {
  nap_ms(20);
  eventfd_write(ev, 1);
  return NULL;
}

int main(void) {
  uint64_t n;
  pthread_t t;
  ep = epoll_create1(0);
  ev = eventfd(0, EFD_NONBLOCK);
  watch(EPOLL_CTL_ADD, ev, EPOLLET, 1);
  CHECK(ready(0) == 0 && eventfd_write(ev, 1) == 0 && ready(0) == 1, "a write makes an edge");
  CHECK(ready(0) == 0, "the edge is reported once");
  MUST(pthread_create(&t, NULL, late_write, NULL) == 0);
  CHECK(ready(5000) == 1 && pthread_join(t, NULL) == 0,
        "another write wakes a sleeper though nothing was read");
  watch(EPOLL_CTL_MOD, ev, EPOLLET, 2);
  CHECK(ready(0) == 2 && ready(0) == 0, "EPOLL_CTL_MOD reports existing readiness again");
  watch(EPOLL_CTL_MOD, ev, EPOLLONESHOT, 3);
  CHECK(ready(0) == 3 && eventfd_write(ev, 1) == 0 && ready(0) == 0,
        "EPOLLONESHOT stays silent until re-armed");
  watch(EPOLL_CTL_MOD, ev, 0, 4);
  int copy = dup(ev);
  CHECK(close(ev) == 0 && ready(0) == 4,
        "the registration outlives close while a duplicate is open");
  CHECK(close(copy) == 0 && ready(0) == 0, "the last close removes it");

  int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
  watch(EPOLL_CTL_ADD, timer, EPOLLET, 5);
  CHECK(FAILS(read(timer, &n, 8), EAGAIN), "an unarmed timerfd gives EAGAIN");
  struct itimerspec long_ago = {.it_value = {0, 1}};
  CHECK(timerfd_settime(timer, TFD_TIMER_ABSTIME, &long_ago, NULL) == 0 && ready(5000) == 5,
        "a deadline in the past fires");
  CHECK(timerfd_settime(timer, TFD_TIMER_ABSTIME, &long_ago, NULL) == 0 && ready(5000) == 5,
        "re-arming without reading fires again");
  CHECK(read(timer, &n, 8) == 8 && n == 1, "re-arming reset the expiry count");
  MUST(timerfd_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, NULL) == 0);
  nap_ms(40);
  CHECK(ready(5000) == 5 && read(timer, &n, 8) == 8 && n >= 7, "missed periods are counted");
  return 0;
}
