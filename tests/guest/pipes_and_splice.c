/* Blocking pipes and FIFOs, SIGPIPE, SIGIO, and the calls that move bytes between files. */
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "scratch.h"

static char big[6 << 20], copy[sizeof big];

static int pending(int signal) {
  sigset_t one;
  sigemptyset(&one), sigaddset(&one, signal);
  return sigtimedwait(&one, NULL, &(struct timespec){5, 0}) == signal;
}

int main(void) {
  int p[2], q[2];
  sigset_t held;
  sigemptyset(&held), sigaddset(&held, SIGPIPE), sigaddset(&held, SIGIO), sigaddset(&held, SIGXFSZ);
  enter_scratch();
  for (size_t i = 0; i < sizeof big; i++) big[i] = (char)(i * 7 + i / 4099);
  MUST(sigprocmask(SIG_BLOCK, &held, NULL) == 0 && mkfifo("fifo", 0600) == 0);

  CHECK(FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO),
        "a FIFO with no reader refuses a writer");
  pid_t child = fork();
  if (!child) _exit(write(open("fifo", O_WRONLY), big, sizeof big) != sizeof big);
  int fifo = open("fifo", O_RDONLY);
  long got = 0;
  for (long n; (n = read(fifo, copy + got, sizeof copy - got)) > 0;) got += n;
  CHECK(exits_with(child, 0) && got == sizeof big && !memcmp(big, copy, got),
        "opens wait for each other, and one write carries 6 MiB");

  MUST(pipe(p) == 0 && fcntl(p[0], F_SETOWN, getpid()) == 0 && !fcntl(p[0], F_SETFL, O_ASYNC));
  CHECK(write(p[1], "x", 1) == 1 && pending(SIGIO), "O_ASYNC sends SIGIO");
  CHECK(fcntl(p[1], F_GETFL) == O_WRONLY, "a new pipe blocks");
  MUST(close(p[0]) == 0);
  CHECK(FAILS(write(p[1], "x", 1), EPIPE) && pending(SIGPIPE), "no reader means SIGPIPE");
  struct pollfd polled[] = {{p[1], POLLOUT}, {p[0], POLLIN}, {-1, POLLIN}};
  CHECK(poll(polled, 3, -1) == 2 && (polled[0].revents & POLLERR) && polled[1].revents == POLLNVAL,
        "poll reports errors and bad descriptors");
  fd_set set;
  struct timeval wait = {0, 20000};
  FD_ZERO(&set);
  FD_SET(fifo, &set);
  CHECK(select(fifo + 1, NULL, NULL, &set, &wait) == 0 && wait.tv_usec == 0,
        "a hang-up is no exception for select");

  MUST(fcntl(open(".", O_RDONLY), F_NOTIFY, DN_CREATE) == 0);
  put("in", "0123456789");
  CHECK(pending(SIGIO), "F_NOTIFY signals a new name");
  int in = open("in", O_RDONLY), out = open("out", O_RDWR | O_CREAT, 0600);
  off_t offset = 2;
  MUST(pipe(p) == 0 && pipe(q) == 0);
  CHECK(sendfile(p[1], in, &offset, 3) == 3 && offset == 5 && lseek(in, 0, SEEK_CUR) == 0,
        "sendfile advances the offset that it was given");
  CHECK(vmsplice(p[1], &(struct iovec){"ab", 2}, 1, 0) == 2 && tee(p[0], q[1], 9, 0) == 5,
        "vmsplice and tee fill pipes");
  CHECK(splice(p[0], NULL, out, NULL, 9, 0) == 5 && holds("out", "234ab"), "splice drains one");
  CHECK(FAILS(splice(p[0], NULL, out, NULL, 9, SPLICE_F_NONBLOCK), EAGAIN), "and need not wait");
  CHECK(splice(q[0], NULL, open("/dev/null", O_WRONLY), NULL, 9, 0) == 5, "also into a device");
  int pair[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && write(p[1], big, 65536) == 65536);
  CHECK(splice(p[0], NULL, pair[0], NULL, 65536, 0) == 65536 &&
            recv(pair[1], copy, 65536, MSG_WAITALL) == 65536 && !memcmp(big, copy, 65536),
        "or a Unix socket");
  CHECK(copy_file_range(in, NULL, out, NULL, 2, 0) == 2 && holds("out", "234ab01"), "file to file");
  memset(copy, 0, sizeof copy);
  CHECK(pwrite(out, big, sizeof big, 0) == sizeof big &&
            pread(out, copy, sizeof copy, 0) == sizeof copy && !memcmp(big, copy, sizeof big),
        "a large transfer on a regular file is whole");

  aio_context_t context = 0;
  struct iocb request = {
      .aio_data = 7, .aio_fildes = in, .aio_buf = (uintptr_t)copy, .aio_nbytes = 4};
  struct io_event event;
  MUST(syscall(SYS_io_setup, 4, &context) == 0);
  CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb*){&request}) == 1 &&
            syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.data == 7 &&
            event.res == 4 && !memcmp(copy, "0123", 4),
        "native AIO reads");

  struct rlimit old, small = {4, RLIM_INFINITY};
  MUST(getrlimit(RLIMIT_FSIZE, &old) == 0 && ftruncate(out, 0) == 0);
  MUST(setrlimit(RLIMIT_FSIZE, &small) == 0);
  int limited = pwrite(out, big, 9, 0) == 4 && FAILS(pwrite(out, big, 1, 4), EFBIG);
  MUST(setrlimit(RLIMIT_FSIZE, &old) == 0);
  CHECK(limited && pending(SIGXFSZ), "RLIMIT_FSIZE cuts a write short, then refuses");
  return leave_scratch();
}
