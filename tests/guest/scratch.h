/* For tests of files: a fresh working directory, and short ways to make and read files in it. */
#include <ftw.h>
#include <sys/stat.h>

#include "check.h"

static char scratch[] = "/tmp/guest.XXXXXX";

static inline void enter_scratch(void) { MUST(mkdtemp(scratch) && chdir(scratch) == 0); }
static inline int remove_one(const char* path, const struct stat* st, int kind, struct FTW* at) {
  (void)st, (void)kind, (void)at;
  return remove(path);
}
static inline int leave_scratch(void) {
  return nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static inline void put(const char* path, const char* text) {
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  MUST(fd >= 0 && write(fd, text, strlen(text)) == (long)strlen(text) && close(fd) == 0);
}
static inline int holds(const char* path, const char* text) {
  char seen[256] = {0};
  int fd = open(path, O_RDONLY);
  return fd >= 0 && read(fd, seen, sizeof seen - 1) >= 0 && close(fd) == 0 && !strcmp(seen, text);
}
