/* Modes, times, directory reading, inotify, seals and epoll's view of duplicated descriptors. */
#include <dirent.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/inotify.h>

#include "scratch.h"

int main(void) {
  struct stat st;
  struct statx stx;
  enter_scratch();
  int notify = inotify_init1(0), watch = inotify_add_watch(notify, ".", IN_CREATE);
  umask(027);
  int fd = open("file", O_RDWR | O_CREAT, 0666);
  CHECK(fstat(fd, &st) == 0 && st.st_mode == (S_IFREG | 0640) && st.st_uid == geteuid(),
        "a new file is the caller's, less the umask");
  _Alignas(struct inotify_event) char buffer[256];
  struct inotify_event* event = (struct inotify_event*)buffer;
  CHECK(
      read(notify, buffer, sizeof buffer) > 0 && event->wd == watch && !strcmp(event->name, "file"),
      "inotify names it");
  CHECK(fchmod(fd, 04750) == 0 && statx(AT_FDCWD, "file", 0, STATX_MODE, &stx) == 0 &&
            stx.stx_mode == (S_IFREG | 04750),
        "a setuid bit is kept");
  CHECK(chown("file", geteuid(), -1) == 0 && stat("file", &st) == 0 && (st.st_mode & 07777) == 0750,
        "until chown");
  MUST(symlink("file", "link") == 0);
  CHECK(
      utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 2}, {3, 4}}, AT_SYMLINK_NOFOLLOW) == 0 &&
          lstat("link", &st) == 0 && st.st_mtime == 3 && stat("link", &st) == 0 && st.st_mtime > 3,
      "a link has times of its own");
  CHECK(FAILS(open("/proc/self/exe", O_WRONLY), ETXTBSY) || errno == EROFS || errno == EACCES,
        "a running program cannot be written");

  for (int i = 0; i < 2000; i++) {
    snprintf(buffer, sizeof buffer, "entry%d", i);
    MUST(link("file", buffer) == 0);
  }
  const char* directories[] = {".", "/"};
  for (int i = 0; i < 2; i++) {
    DIR* directory = opendir(directories[i]);
    MUST(directory && readdir(directory));
    long place = telldir(directory), count = 0, again = 0;
    while (readdir(directory)) count++;
    seekdir(directory, place);
    while (readdir(directory)) again++;
    CHECK(count == again && (i || count == 2003), "a directory can be read again from a place");
    rewinddir(directory);
    CHECK(FAILS(syscall(SYS_getdents64, dirfd(directory), buffer, 8), EINVAL), "an entry must fit");
  }

  int memory = memfd_create("name", MFD_ALLOW_SEALING);
  MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, memory, 0) != MAP_FAILED);
  MUST(write(memory, "ab", 2) == 2 && fcntl(memory, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW) == 0);
  CHECK(FAILS(write(memory, "c", 1), EPERM) &&
            FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, memory, 0), EPERM),
        "seals hold");

  int p[2], epoll = epoll_create1(0);
  struct epoll_event events[4], wanted = {.events = EPOLLIN};
  MUST(pipe(p) == 0 && write(p[1], "x", 1) == 1);
  int twin = dup(p[0]);
  CHECK(FAILS(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &wanted), EPERM), "epoll refuses regular files");
  MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, p[0], &wanted) == 0);
  CHECK(FAILS(epoll_ctl(epoll, EPOLL_CTL_DEL, twin, NULL), ENOENT) &&
            epoll_ctl(epoll, EPOLL_CTL_ADD, twin, &wanted) == 0 &&
            epoll_wait(epoll, events, 4, 0) == 2,
        "a duplicate has its own registration");
  CHECK(close(p[0]) == 0 && epoll_wait(epoll, events, 4, 0) == 2, "which outlives its number");
  CHECK(close(twin) == 0 && epoll_wait(epoll, events, 4, 0) == 0, "but not the file");
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  MUST(bind(listener, (struct sockaddr*)&loopback, sizeof loopback) == 0 &&
       listen(listener, 1) == 0);
  struct epoll_event exclusive = {.events = EPOLLIN | EPOLLEXCLUSIVE};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &exclusive) == 0 &&
            FAILS(epoll_ctl(epoll, EPOLL_CTL_MOD, listener, &wanted), EINVAL) &&
            FAILS(epoll_ctl(epoll, EPOLL_CTL_ADD, epoll_create1(0), &exclusive), EINVAL),
        "EPOLLEXCLUSIVE is for adding, and not for an epoll");
  return leave_scratch();
}
