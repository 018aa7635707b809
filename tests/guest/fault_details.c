/* A fault names its exact cause, address and instruction. */
#include "fault.h"

static int was(int signal, int code, const volatile void* address) {
  return fault.signal == signal && fault.code == code && fault.address == address;
}

static char* map(long pages, int protection, int flags, int fd) {
  char* memory = mmap(NULL, pages * PAGE, protection, flags, fd, 0);
  MUST(memory != MAP_FAILED);
  return memory;
}

static void check_pages(void) {
  char* memory = map(3, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  volatile char* p = memory;
  MUST(mprotect(memory + PAGE, PAGE, PROT_READ) == 0 && munmap(memory + 2 * PAGE, PAGE) == 0);
  CHECK(FAULTS(p[PAGE + 5] = 1) && was(SIGSEGV, SEGV_ACCERR, p + PAGE + 5), "read-only page");
  CHECK(FAULTS((void)p[2 * PAGE + 7]) && was(SIGSEGV, SEGV_MAPERR, p + 2 * PAGE + 7), "hole");
  CHECK(FAULTS(__asm__ volatile("movq $-1, (%0)" ::"r"(p + PAGE - 4)
                                : "memory")) &&
            was(SIGSEGV, SEGV_ACCERR, p + PAGE) && p[PAGE - 1] == 0,
        "a store across two pages faults at the second and changes neither");
  CHECK(FAULTS(((void (*)(void))memory)()) && was(SIGSEGV, SEGV_ACCERR, p), "data is not code");
}

static void check_instructions(void) {
  char* code = map(1, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1);
#define RUN(bytes) FAULTS(memcpy(code, bytes, sizeof bytes), ((void (*)(void))code)())
  CHECK(RUN("\x90\x0f\x0b") && was(SIGILL, ILL_ILLOPN, code + 1), "ud2");
  CHECK(RUN("\x31\xc9\xf7\xf1") && was(SIGFPE, FPE_INTDIV, code + 2), "division by zero");
  CHECK(RUN("\xcc") && was(SIGTRAP, SI_KERNEL, NULL) && fault.rip == (greg_t)code + 1, "int3");
  CHECK(RUN("\x90\xf4") && was(SIGSEGV, SI_KERNEL, NULL) && fault.rip == (greg_t)code + 1, "hlt");
  CHECK(!RUN("\xc3"), "rewritten code takes effect");
}

static void check_end_of_file(void) {
  int fd = fileno(tmpfile());
  MUST(ftruncate(fd, 10) == 0);
  volatile char* p = map(2, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
  CHECK(p[PAGE - 1] == 0, "the rest of a file's last page reads as zeros");
  CHECK(FAULTS((void)p[PAGE + 3]) && was(SIGBUS, BUS_ADRERR, p + PAGE + 3), "past end of file");
  MUST(pwrite(fd, "x", 1, PAGE + 3) == 1);
  CHECK(p[PAGE + 3] == 'x', "the page appears when the file grows");
  MUST(ftruncate(fd, 10) == 0);
  CHECK(FAULTS(p[PAGE + 3] = 1) && was(SIGBUS, BUS_ADRERR, p + PAGE + 3),
        "and goes when it shrinks");
  CHECK(FAILS(pread(fd, (char*)p + PAGE, 1, 0), EFAULT), "a call that meets it gives EFAULT");
}

int main(void) {
  check_pages();
  check_instructions();
  check_end_of_file();
  return 0;
}
