/* /proc/self/exe and /proc/self/auxv describe the program itself, and the exe link can be
 * re-executed even after unlink. */
#include <elf.h>
#include <sys/auxv.h>

#include "check.h"

extern const Elf64_Ehdr __ehdr_start;
extern char _start[];

static const char* exe_link(void) {
  static char path[4096];
  long n = readlink("/proc/self/exe", path, sizeof path - 1);
  MUST(n > 0);
  path[n] = 0;
  return path;
}

static void run_as_copy(char* path) {
  char want[4200], *real = realpath(path, NULL);
  MUST(real);
  CHECK(strcmp((char*)getauxval(AT_EXECFN), path) == 0,
        "AT_EXECFN is the path given to execve, not argv[0]");
  CHECK(strcmp(exe_link(), real) == 0, "the link follows execve");
  MUST(unlink(path) == 0);
  snprintf(want, sizeof want, "%s (deleted)", real);
  CHECK(strcmp(exe_link(), want) == 0, "the link is marked once the file is unlinked");
  execl("/proc/self/exe", "last stage", (char*)NULL);
  FAIL("execve of an unlinked /proc/self/exe");
}

int main(int argc, char** argv, char** envp) {
  if (strcmp(argv[0], "last stage") == 0) return 9;
  if (strcmp(argv[0], "copy stage") == 0) run_as_copy(argv[1]);

  char buf[4096];
  int exe = open("/proc/self/exe", O_RDONLY);
  CHECK(pread(exe, buf, sizeof buf, 0) > 64 && memcmp(buf, &__ehdr_start, 64) == 0,
        "opening the link gives this program");
  CHECK(exe_link()[0] == '/' && readlink("/proc/self/exe", buf, 1) == 1,
        "the link is absolute and truncates to the buffer");

  while (*envp) envp++;
  Elf64_auxv_t* on_stack = (Elf64_auxv_t*)(envp + 1);
  long size = sizeof *on_stack;
  for (Elf64_auxv_t* a = on_stack; a->a_type != AT_NULL; a++) size += sizeof *a;
  int aux = open("/proc/self/auxv", O_RDONLY);
  CHECK(read(aux, buf, sizeof buf) == size && memcmp(buf, on_stack, size) == 0,
        "the auxv file equals the vector on the stack");
  CHECK(getauxval(AT_ENTRY) == (uintptr_t)_start && getauxval(AT_PHNUM) == __ehdr_start.e_phnum &&
            getauxval(AT_PHDR) == (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff,
        "AT_ENTRY and AT_PHDR point into this program");
  CHECK(getauxval(AT_PAGESZ) == PAGE && getauxval(AT_RANDOM) && getauxval(AT_UID) == getuid(),
        "page size, random bytes and uid are present");

  char copy[] = "/tmp/selfexe.XXXXXX";
  int out = mkstemp(copy);
  MUST(out >= 0);
  for (long n; (n = read(exe, buf, sizeof buf)) > 0;) MUST(write(out, buf, n) == n);
  MUST(syscall(SYS_fchmod, out, 0700) == 0 && close(out) == 0);
  pid_t pid = fork();
  if (pid == 0) {
    execl(copy, "copy stage", copy, (char*)NULL);
    FAIL("execve of the copy");
  }
  int finished = exits_with(pid, 9);
  unlink(copy);
  CHECK(finished, "the unlinked program re-executes itself with a chosen argv[0]");
  return 0;
}
