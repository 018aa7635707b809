/* A system call made thousands of times behaves as it did the first time, whatever the program then
 * does with its GS base, its code, or the addresses around it. */
#include <asm/prctl.h>

#include "check.h"

#define OFTEN 2000

/* The bytes after `syscall` are those of glibc's wrappers. */
__asm__(
    ".text\n.balign 4096\nraw_getpid: mov $39,%eax\nsite: syscall\ncmp $-4096,%rax\nret\n.balign "
    "4096");
long raw_getpid(void);
extern unsigned char site[];

static int always_right(void) {
  pid_t pid = getpid();
  int right = 1;
  for (int i = 0; i < OFTEN; i++) right &= raw_getpid() == pid;
  return right;
}

static void* own_tid(void* unused) {
  long first = syscall(SYS_gettid), same = first != getpid();
  for (int i = 0; i < OFTEN; i++) same &= syscall(SYS_gettid) == first;
  return same ? &site : unused;
}

static void with_own_gs(void) {
  static unsigned long area[2] = {7, 9};
  unsigned long base = 1, word = 0;
  MUST(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == 0);
  MUST(syscall(SYS_arch_prctl, ARCH_SET_GS, area) == 0 && always_right());
  __asm__ volatile("mov %%gs:8,%0" : "=r"(word));
  _exit(word != 9);
}

static void with_neighbours_taken(void) {
  char* around = (char*)site - (uintptr_t)site % PAGE + (3L << 20);
  int taken = 0;
  for (long offset = 0; offset < 2L << 20; offset += PAGE) {
    char* page = mmap(around + offset, PAGE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (page == MAP_FAILED) continue; /* The heap may be here. */
    MUST(page[0x800] == 0);
    memset(page, 0xcc, PAGE);
    taken++;
  }
  _exit(!(taken > 256 && always_right()));
}

static void with_writable_code(void) {
  MUST(mprotect(site - (uintptr_t)site % PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  _exit(!(site[0] == 0x0f && site[1] == 0x05 && always_right()));
}

static int in_child(void (*body)(void)) {
  pid_t pid = fork();
  if (pid == 0) {
    MUST(always_right());
    body();
  }
  return exits_with(pid, 0);
}

int main(void) {
  CHECK(always_right(), "a hot call keeps its result");
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) MUST(pthread_create(&threads[i], NULL, own_tid, NULL) == 0);
  int distinct = 1;
  for (int i = 0; i < 4; i++) {
    void* result;
    distinct &= pthread_join(threads[i], &result) == 0 && result != NULL;
  }
  CHECK(distinct, "threads that share a hot call each get their own answer");
  CHECK(in_child(with_own_gs), "the GS base is the program's to use");
  CHECK(in_child(with_neighbours_taken), "free addresses near the code can be mapped");
  CHECK(in_child(with_writable_code), "code that is made writable is as it was in the file");
  CHECK(always_right(), "none of that reaches the parent");
  return 0;
}
