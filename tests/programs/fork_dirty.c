/* fork_dirty MIB: dirties that much memory, then forks. Prints a line and waits for one at each
 * point where the memory in use is worth measuring. */
#include "../guest/check.h"

static void pause_at(const char* point) {
  char line;
  MUST(dprintf(1, "%s\n", point) > 0 && read(0, &line, 1) == 1);
}

int main(int argc, char** argv) {
  MUST(argc == 2);
  alarm(0);
  long pages = atol(argv[1]) * 256;
  volatile long(*memory)[PAGE / sizeof(long)] =
      mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(memory != MAP_FAILED);
  for (long i = 0; i < pages; i++) memory[i][0] = i;
  pause_at("dirty");

  pid_t child = fork();
  if (child == 0) {
    alarm(0);
    for (long i = 0; i < pages; i++) MUST(memory[i][0] == i);
    for (long i = 0; i < pages; i += 1000) memory[i][0] = -1;
    pause_at("forked");
    _exit(0);
  }
  MUST(exits_with(child, 0));
  for (long i = 0; i < pages; i++) MUST(memory[i][0] == i);
  return 0;
}
