/* Unix sockets: names, backlogs, datagrams, packets and credentials. */
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "check.h"

#define ADDRESS(name) ((struct sockaddr*)&(name)), sizeof(name)

static short ready(int fd) {
  struct pollfd p = {fd, POLLIN | POLLOUT};
  MUST(poll(&p, 1, 0) >= 0);
  return p.revents;
}

static void streams(void) {
  struct sockaddr_un name = {AF_UNIX, "stream"}, seen;
  socklen_t size = sizeof seen;
  struct stat st;
  int server = socket(AF_UNIX, SOCK_STREAM, 0), other = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(FAILS(connect(other, ADDRESS(name)), ENOENT), "no such name");
  CHECK(FAILS(listen(server, 1), EINVAL), "listen needs a name");
  MUST(bind(server, ADDRESS(name)) == 0);
  CHECK(stat("stream", &st) == 0 && S_ISSOCK(st.st_mode), "bind makes a socket file");
  CHECK(FAILS(bind(other, ADDRESS(name)), EADDRINUSE), "a name is taken once");
  CHECK(FAILS(connect(other, ADDRESS(name)), ECONNREFUSED), "nobody listens yet");
  MUST(listen(server, 0) == 0);
  CHECK(ready(server) == 0, "an idle listener is not ready");
  MUST(rename("stream", "moved") == 0);
  strcpy(name.sun_path, "moved");
  CHECK(connect(other, ADDRESS(name)) == 0 && ready(server) == POLLIN, "the name follows the file");
  int eager = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  CHECK(FAILS(connect(eager, ADDRESS(name)), EAGAIN), "the backlog is full");
  CHECK(FAILS(connect(socket(AF_UNIX, SOCK_SEQPACKET, 0), ADDRESS(name)), EPROTOTYPE), "types");
  MUST(getpeername(other, (struct sockaddr*)&seen, &size) == 0);
  CHECK(size == 9 && strcmp(seen.sun_path, "stream") == 0, "the peer has the name that was bound");

  pid_t child = fork();
  if (child == 0) {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    _exit(connect(fd, ADDRESS(name)) != 0 || write(fd, "hi", 2) != 2);
  }
  nap_ms(50);
  MUST(close(accept(server, NULL, NULL)) == 0);
  char text[8];
  CHECK(read(other, text, 1) == 0, "end of file when the peer closes");
  CHECK(FAILS(send(other, "x", 1, MSG_NOSIGNAL), EPIPE), "and writing fails");
  int from_child = accept(server, NULL, NULL);
  struct ucred peer;
  size = sizeof peer;
  MUST(getsockopt(from_child, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0);
  CHECK(peer.pid == child && peer.uid == geteuid() && peer.gid == getegid(), "SO_PEERCRED");
  CHECK(read(from_child, text, 8) == 2 && exits_with(child, 0), "a blocked connect goes on");
  MUST(connect(eager, ADDRESS(name)) == 0 && close(server) == 0);
  CHECK(ready(eager) & POLLHUP, "closing a listener drops what it had not accepted");
  CHECK(FAILS(connect(socket(AF_UNIX, SOCK_STREAM, 0), ADDRESS(name)), ECONNREFUSED), "stale file");
  MUST(unlink("moved") == 0);
}

static void datagrams(void) {
  struct sockaddr_un name = {AF_UNIX}, own, from;
  snprintf(name.sun_path + 1, 64, "unix_sockets %d", getpid());
  int server = socket(AF_UNIX, SOCK_DGRAM, 0), client = socket(AF_UNIX, SOCK_DGRAM, 0);
  MUST(bind(server, ADDRESS(name)) == 0);
  CHECK(FAILS(write(client, "x", 1), ENOTCONN), "a datagram needs an address");
  socklen_t size = sizeof own, from_size = sizeof from;
  MUST(bind(client, (struct sockaddr*)&name, sizeof(sa_family_t)) == 0);
  MUST(getsockname(client, (struct sockaddr*)&own, &size) == 0);
  CHECK(size == 8 && own.sun_path[0] == 0, "autobind");
  MUST(sendto(client, "hello", 5, 0, ADDRESS(name)) == 5);
  int queued;
  char text[8];
  CHECK(ioctl(server, FIONREAD, &queued) == 0 && queued == 5, "FIONREAD");
  CHECK(recv(server, text, 2, MSG_PEEK | MSG_TRUNC) == 5, "MSG_TRUNC gives the whole length");
  MUST(recvfrom(server, text, 2, 0, (struct sockaddr*)&from, &from_size) == 2);
  CHECK(from_size == size && memcmp(&from, &own, size) == 0, "the sender's name");
  CHECK(ready(server) == POLLOUT, "the rest of a datagram is dropped");

  MUST(connect(client, ADDRESS(name)) == 0);
  char control[CMSG_SPACE(sizeof(struct timeval))];
  struct msghdr stamped = {NULL, 0, NULL, 0, control, sizeof control};
  MUST(setsockopt(server, SOL_SOCKET, SO_TIMESTAMP, &(int){1}, sizeof(int)) == 0);
  MUST(write(client, "", 0) == 0 && recvmsg(server, &stamped, 0) == 0);
  struct timeval* sent = (struct timeval*)CMSG_DATA(CMSG_FIRSTHDR(&stamped));
  CHECK(labs(time(NULL) - sent->tv_sec) < 20, "SO_TIMESTAMP");
  while (send(client, text, 8, MSG_DONTWAIT) == 8) continue;
  CHECK(errno == EAGAIN && ready(client) == 0, "a full receiver holds back its sender");
  while (recv(server, text, 8, MSG_DONTWAIT) == 8) continue;
  CHECK(ready(client) == POLLOUT, "until there is room");
  close(server);
  CHECK(FAILS(write(client, "x", 1), ECONNREFUSED), "the receiver has gone");
}

static void credentials(int type) {
  int pair[2], on = 1;
  MUST(socketpair(AF_UNIX, type, 0, pair) == 0);
  MUST(setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on) == 0);
  pid_t child = fork();
  if (child == 0) _exit(write(pair[1], "a", 1) != 1);
  MUST(exits_with(child, 0) && write(pair[1], "b", 1) == 1);
  for (int i = 0; i < 2; ++i) {
    char text[8], control[CMSG_SPACE(sizeof(struct ucred))];
    struct msghdr m = {NULL, 0, &(struct iovec){text, 8}, 1, control, sizeof control};
    MUST(recvmsg(pair[0], &m, 0) == 1 && m.msg_flags == 0);
    struct ucred* sender = (struct ucred*)CMSG_DATA(CMSG_FIRSTHDR(&m));
    CHECK(sender->pid == (i ? getpid() : child) && sender->uid == getuid(), "SCM_CREDENTIALS");
  }
}

int main(void) {
  streams();
  datagrams();
  credentials(SOCK_STREAM);
  credentials(SOCK_DGRAM);
  credentials(SOCK_SEQPACKET);
}
