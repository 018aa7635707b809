/* Entries in /proc/self/fd open the underlying object afresh, even when it is a pipe or an unlinked
 * file. */
#include <dirent.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "check.h"

static const char* entry(const char* dir, int fd) {
  static char path[64];
  snprintf(path, sizeof path, "%s/%d", dir, fd);
  return path;
}

static const char* target(int fd) {
  static char text[4096];
  long n = readlink(entry("/proc/self/fd", fd), text, sizeof text - 1);
  text[n < 0 ? 0 : n] = 0;
  return text;
}

int main(void) {
  int p[2], s[2];
  char buf[64], name[] = "/tmp/reopen.XXXXXX";
  struct stat st;
  MUST(pipe(p) == 0 && fstat(p[0], &st) == 0 && dup2(p[0], 63) == 63);
  snprintf(buf, sizeof buf, "pipe:[%lu]", (unsigned long)st.st_ino);
  CHECK(strcmp(target(63), buf) == 0, "a pipe's link text carries its inode number");
  int again = open(entry("/dev/fd", 63), O_RDONLY);
  CHECK(again >= 0 && write(p[1], "hi", 2) == 2 && read(again, buf, 9) == 2,
        "/dev/fd reopens a pipe");

  int fd = mkstemp(name);
  MUST(fd >= 0 && unlink(name) == 0 && write(fd, "abcdef", 6) == 6);
  CHECK(strstr(target(fd), " (deleted)"), "an unlinked file's link text is marked");
  again = open(entry("/proc/self/fd", fd), O_RDONLY);
  CHECK(again >= 0 && read(again, buf, 3) == 3 && memcmp(buf, "abc", 3) == 0,
        "it reopens at offset zero");
  CHECK(lseek(fd, 0, SEEK_CUR) == 6, "the original offset is independent");
  CHECK(FAILS(write(again, "z", 1), EBADF), "the new descriptor has its own access mode");
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, s) == 0);
  CHECK(FAILS(open(entry("/proc/self/fd", s[0]), O_RDWR), ENXIO), "a socket cannot be reopened");
  MUST(close(63) == 0);
  CHECK(FAILS(open(entry("/proc/self/fd", 63), O_RDONLY), ENOENT),
        "a closed descriptor has no entry");

  int listed = 0, open_now = 0, all_valid = 1;
  DIR* d = opendir("/proc/self/fd");
  MUST(d);
  for (struct dirent* e; (e = readdir(d));) {
    if (e->d_name[0] == '.') continue;
    all_valid &= fcntl(atoi(e->d_name), F_GETFD) >= 0;
    listed += atoi(e->d_name) < 256;
  }
  for (int i = 0; i < 256; i++) open_now += fcntl(i, F_GETFD) >= 0;
  CHECK(all_valid && listed == open_now, "the directory lists exactly the open descriptors");
  return 0;
}
