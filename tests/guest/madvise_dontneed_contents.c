/* MADV_DONTNEED zeroes private anonymous pages at any protection, reverts private file pages, and
 * leaves shared data alone. */
#include "check.h"

#define RW (PROT_READ | PROT_WRITE)
static int all(const volatile char* p, char c) {
  for (int i = 0; i < PAGE; i++)
    if (p[i] != c) return 0;
  return 1;
}

int main(void) {
  char* p = mmap(NULL, 4 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(p != MAP_FAILED);
  memset(p, 'a', 4 * PAGE);
  CHECK(madvise(p + PAGE, 1, MADV_DONTNEED) == 0 && all(p + PAGE, 0),
        "the length rounds up and the page reads as zero");
  CHECK(all(p, 'a') && all(p + 2 * PAGE, 'a'), "neighbouring pages are untouched");
  CHECK(FAILS(madvise(p + 1, PAGE, MADV_DONTNEED), EINVAL), "an unaligned address gives EINVAL");

  MUST(mprotect(p + 2 * PAGE, PAGE, PROT_NONE) == 0 &&
       mprotect(p + 3 * PAGE, PAGE, PROT_READ) == 0);
  CHECK(madvise(p + 2 * PAGE, 2 * PAGE, MADV_DONTNEED) == 0,
        "it is accepted on PROT_NONE and read-only pages");
  MUST(mprotect(p, 4 * PAGE, RW) == 0);
  CHECK(all(p + 2 * PAGE, 0) && all(p + 3 * PAGE, 0), "those pages are zero once accessible again");

  pid_t pid = fork();
  if (pid == 0) _exit(!(madvise(p, PAGE, MADV_DONTNEED) == 0 && all(p, 0)));
  CHECK(exits_with(pid, 0) && all(p, 'a'), "a forked child drops only its own copy");

  char name[] = "/tmp/dontneed.XXXXXX";
  int fd = mkstemp(name);
  MUST(fd >= 0 && unlink(name) == 0 && write(fd, p, PAGE) == PAGE);
  char* file = mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0);
  char* shared = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(file != MAP_FAILED && shared != MAP_FAILED);
  memset(file, 'f', PAGE);
  memset(shared, 's', PAGE);
  CHECK(madvise(file, PAGE, MADV_DONTNEED) == 0 && all(file, 'a'),
        "a private file page goes back to the file's bytes");
  CHECK(madvise(shared, PAGE, MADV_DONTNEED) == 0 && all(shared, 's'),
        "a shared page keeps its bytes");
  return 0;
}
