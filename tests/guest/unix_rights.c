/* SCM_RIGHTS: where files arrive in a stream, and that none is kept open by mistake. */
#include <poll.h>
#include <sys/socket.h>

#include "check.h"

static void send_fd(int socket, const char* text, int fd) {
  char control[CMSG_SPACE(sizeof fd)] = {0};
  struct msghdr m = {NULL, 0,       &(struct iovec){(char*)text, strlen(text)},
                     1,    control, sizeof control};
  struct cmsghdr* header = CMSG_FIRSTHDR(&m);
  *header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &fd, sizeof fd);
  MUST(sendmsg(socket, &m, 0) == (ssize_t)strlen(text));
}

/* The descriptor that comes with `text`, or -1. */
static int receive_fd(int socket, const char* text, int flags) {
  char got[16] = {0}, control[CMSG_SPACE(sizeof(int))];
  struct msghdr m = {NULL, 0, &(struct iovec){got, 15}, 1, control, sizeof control};
  MUST(recvmsg(socket, &m, flags) >= 0 && strcmp(got, text) == 0 && !(m.msg_flags & MSG_CTRUNC));
  int fd = -1;
  if (m.msg_controllen > 0) memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&m)), sizeof fd);
  return fd;
}

static int hung_up(int reader, int wait_ms) {
  return poll(&(struct pollfd){reader, POLLIN}, 1, wait_ms) == 1;
}

/* Sends a pipe's only write end, and returns its read end. */
static int send_canary(int socket) {
  int ends[2];
  MUST(pipe(ends) == 0);
  send_fd(socket, "c", ends[1]);
  close(ends[1]);
  return ends[0];
}

static void close_some_socket(void) { close(socket(AF_UNIX, SOCK_STREAM, 0)); }

static void lifetimes(int type) {
  int pair[2];
  char text[4];
  MUST(socketpair(AF_UNIX, type, 0, pair) == 0);
  int canary = send_canary(pair[0]);
  CHECK(!hung_up(canary, 0), "a file in flight stays open");
  MUST(read(pair[1], text, 4) == 1);
  CHECK(hung_up(canary, 0), "a plain read drops it");
  canary = send_canary(pair[0]);
  close(pair[1]);
  CHECK(hung_up(canary, 0), "so does closing the receiver");
  close(pair[0]);

  int holder[2];
  MUST(socketpair(AF_UNIX, type, 0, pair) == 0 && socketpair(AF_UNIX, type, 0, holder) == 0);
  canary = send_canary(pair[0]);
  send_fd(pair[0], "s", pair[1]);
  send_fd(holder[0], "h", pair[1]);
  close(pair[1]);
  close_some_socket();
  CHECK(!hung_up(canary, 50), "a cycle that can still be received is kept");
  close(holder[1]);
  close_some_socket();
  CHECK(hung_up(canary, 5000), "one that cannot is collected");
}

int main(void) {
  int pair[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  int status = open("/proc/self/status", O_RDONLY), null = open("/dev/null", O_RDONLY);
  MUST(write(pair[0], "a", 1) == 1);
  send_fd(pair[0], "b", status);
  send_fd(pair[0], "c", null);
  MUST(write(pair[0], "d", 1) == 1);
  CHECK(receive_fd(pair[1], "ab", MSG_PEEK) >= 0, "peeking gives the file too");
  int copy = receive_fd(pair[1], "ab", MSG_CMSG_CLOEXEC);
  char text[5];
  CHECK(fcntl(copy, F_GETFD) == FD_CLOEXEC, "MSG_CMSG_CLOEXEC");
  CHECK(read(copy, text, 5) == 5 && lseek(status, 0, SEEK_CUR) == 5, "the open file is shared");
  CHECK(receive_fd(pair[1], "c", 0) >= 0, "a read stops after bytes with files");
  CHECK(receive_fd(pair[1], "d", 0) == -1, "later bytes have none");

  send_fd(pair[0], "e", null);
  struct msghdr no_room = {NULL, 0, &(struct iovec){text, 5}, 1};
  CHECK(recvmsg(pair[1], &no_room, 0) == 1 && no_room.msg_flags == MSG_CTRUNC, "MSG_CTRUNC");
  lifetimes(SOCK_STREAM);
  lifetimes(SOCK_DGRAM);
  lifetimes(SOCK_SEQPACKET);

  int head = pair[1], canary = send_canary(pair[0]);
  for (int i = 0; i < 300; ++i) {
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    send_fd(pair[0], "n", head);
    close(pair[0]);
    close(head);
    head = pair[1];
  }
  close(head);
  CHECK(hung_up(canary, 5000), "a long chain of unread sockets is freed");
}
