/* TCP and UDP over the loopback, for both families. */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "check.h"

union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

static char big[6 << 20];
static volatile int signals;
static void count(int signal) { ++signals; }

static int option(int fd, int level, int name) {
  int value;
  MUST(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
  return value;
}

static int bound(int family, int type, union address* at) {
  *at = (union address){.v6 = {family, .sin6_addr = in6addr_loopback}};
  if (family == AF_INET) at->v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  int fd = socket(family, type, 0);
  MUST(bind(fd, &at->any, sizeof *at) == 0 &&
       getsockname(fd, &at->any, &(socklen_t){sizeof *at}) == 0);
  return fd;
}

static void connecting(int family) {
  union address at;
  int server = bound(family, SOCK_STREAM, &at), epoll = epoll_create1(0);
  int client = socket(family, SOCK_STREAM, 0),
      eager = socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0);
  CHECK(FAILS(bind(client, &at.any, sizeof at), EADDRINUSE), "a port is taken once");
  CHECK(FAILS(connect(client, &at.any, sizeof at), ECONNREFUSED), "refused");
  MUST(FAILS(connect(eager, &at.any, sizeof at), EINPROGRESS));
  MUST(poll(&(struct pollfd){eager, POLLOUT}, 1, -1) == 1);
  CHECK(option(eager, SOL_SOCKET, SO_ERROR) == ECONNREFUSED, "refused later");

  struct epoll_event event = {EPOLLIN | EPOLLET, {.u32 = 7}};
  MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0 && listen(server, 8) == 0);
  CHECK(epoll_wait(epoll, &event, 1, 0) == 0 && option(server, SOL_SOCKET, SO_ACCEPTCONN), "idle");
  CHECK(connect(client, &at.any, sizeof at) == 0, "a refused socket can try again");
  CHECK(FAILS(connect(client, &at.any, sizeof at), EISCONN), "but connects once");
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.data.u32 == 7, "epoll set before listen");
  MUST(connect(socket(family, SOCK_STREAM, 0), &at.any, sizeof at) == 0);
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1, "each connection is an edge");
  event.events = EPOLLIN | EPOLLEXCLUSIVE;
  MUST(close(epoll) == 0 && (epoll = epoll_create1(0)) >= 0);
  CHECK(
      epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0 && epoll_wait(epoll, &event, 1, 0) == 1,
      "EPOLLEXCLUSIVE");
  CHECK(FAILS(read(server, big, 1), ENOTCONN), "a listener has no bytes");
  MUST(shutdown(server, SHUT_RD) == 0);
  CHECK(FAILS(accept(server, NULL, NULL), EINVAL), "shutdown ends listening");
}

static void streaming(int family) {
  union address at, peer, own;
  int server = bound(family, SOCK_STREAM, &at), client = socket(family, SOCK_STREAM, 0);
  MUST(setsockopt(server, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
  MUST(listen(server, 1) == 0 && connect(client, &at.any, sizeof at) == 0);
  socklen_t size = sizeof peer;
  int served = accept4(server, &peer.any, &size, SOCK_CLOEXEC);
  MUST(getsockname(client, &own.any, &size) == 0);
  CHECK(memcmp(&peer, &own, size) == 0, "accept names the client");
  CHECK(option(served, SOL_TCP, TCP_NODELAY) == 1, "options are inherited");

  pid_t child = fork();
  if (child == 0) _exit(write(client, memset(big, 'x', sizeof big), sizeof big) != sizeof big);
  CHECK(recv(served, big, sizeof big, MSG_WAITALL) == sizeof big && big[sizeof big - 1] == 'x' &&
            exits_with(child, 0),
        "large transfers are whole");

  int file = memfd_create("", 0), queued;
  MUST(write(file, "file", 4) == 4 && sendfile(client, file, &(off_t){0}, 4) == 4);
  CHECK(recv(served, big, 4, MSG_PEEK | MSG_WAITALL) == 4, "sendfile");
  CHECK(ioctl(served, FIONREAD, &queued) == 0 && queued == 4 && read(served, big, 9) == 4,
        "FIONREAD");
  MUST(send(client, "!", 1, MSG_OOB) == 1 && poll(&(struct pollfd){served, POLLPRI}, 1, -1) == 1);
  CHECK(recv(served, big, 1, MSG_OOB) == 1 && big[0] == '!', "urgent data");

  struct timeval limit = {0, 20000};
  MUST(setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  CHECK(FAILS(read(client, big, 1), EAGAIN), "SO_RCVTIMEO");
  limit.tv_sec = 15;
  MUST(setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  timer_t timer;
  MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer) == 0);
  MUST(timer_settime(timer, 0, &(struct itimerspec){{0, 20000000}, {0, 20000000}}, NULL) == 0);
  CHECK(FAILS(read(client, big, 1), EINTR), "a wait with a timeout is not restarted");
  MUST(timer_delete(timer) == 0 && shutdown(client, SHUT_WR) == 0);
  signals = 0;
  CHECK(FAILS(write(client, "x", 1), EPIPE) && signals == 1, "SIGPIPE");
  CHECK(FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE) && signals == 1, "MSG_NOSIGNAL");
}

static void datagrams(int family) {
  union address at, own, from;
  int server = bound(family, SOCK_DGRAM, &at), client = bound(family, SOCK_DGRAM, &own);
  struct iovec parts[] = {{"one", 3}, {"three", 5}}, room[] = {{big, 4}, {big + 4, 4}};
  struct mmsghdr out[] = {{{&at, sizeof at, parts, 1}}, {{&at, sizeof at, parts + 1, 1}}};
  struct mmsghdr in[] = {{{&from, sizeof from, room, 1}}, {{NULL, 0, room + 1, 1}}};
  CHECK(sendmmsg(client, out, 2, 0) == 2 && out[1].msg_len == 5, "sendmmsg");
  CHECK(recvmmsg(server, in, 2, 0, NULL) == 2 && in[0].msg_len == 3 &&
            in[1].msg_hdr.msg_flags == MSG_TRUNC && from.v4.sin_port == own.v4.sin_port,
        "recvmmsg");
  CHECK(FAILS(sendto(client, big, 65536, 0, &at.any, sizeof at), EMSGSIZE), "too large");
  MUST(connect(client, &at.any, sizeof at) == 0 && write(client, "", 0) == 0);
  CHECK(recv(server, big, 1, 0) == 0, "an empty datagram");
  MUST(close(server) == 0 && write(client, "x", 1) == 1);
  CHECK(FAILS(read(client, big, 1), ECONNREFUSED), "nobody is there");
  MUST(connect(client, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0);
  CHECK(FAILS(write(client, "x", 1), EDESTADDRREQ), "disconnected");
}

static void interfaces(void) {
  struct ifaddrs* list;
  int families = 0;
  MUST(getifaddrs(&list) == 0);
  for (; list; list = list->ifa_next) {
    if (strcmp(list->ifa_name, "lo") != 0 || !(list->ifa_flags & IFF_LOOPBACK)) continue;
    families |= 1 << list->ifa_addr->sa_family;
  }
  CHECK(families == (1 << AF_PACKET | 1 << AF_INET | 1 << AF_INET6), "getifaddrs");
  char name[IF_NAMESIZE];
  CHECK(strcmp(if_indextoname(if_nametoindex("lo"), name), "lo") == 0, "interface names");
}

int main(void) {
  signal(SIGPIPE, count);
  signal(SIGUSR1, count);
  for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET) {
    connecting(family);
    streaming(family);
    datagrams(family);
  }
  interfaces();
}
