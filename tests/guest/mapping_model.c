/* Seeded sequences of mapping changes, stores and forks agree with a plain model of each page. */
#include "fault.h"

#define PAGES 1200 /* More than two page tables' worth. */
#define UNMAPPED (-1)

static struct page {
  int protection;
  long value;
} model[PAGES];
static char* area;
static unsigned seed;
static int pipe_ends[2];

static int below(int limit) { return rand_r(&seed) % limit; }
static char* address(int page) { return area + page * PAGE; }
static volatile long* word(int page) { return (volatile long*)address(page); }

static void map(int first, int count, int protection) {
  MUST(mmap(address(first), count * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
            0) == address(first));
  for (int i = first; i < first + count; i++) model[i] = (struct page){protection, 0};
}

static void verify(int page) {
  volatile long value = 0;
  int readable = model[page].protection > PROT_NONE;
  MUST(FAULTS(value = *word(page)) == !readable);
  if (readable) MUST(value == model[page].value);
  if (!readable) MUST((fault.code == SEGV_MAPERR) == (model[page].protection == UNMAPPED));
}

/* Stores directly, or has a call do it. */
static void store(int page) {
  long value = rand_r(&seed);
  int stored;
  if (below(4)) {
    stored = !FAULTS(*word(page) = value);
  } else {
    MUST(write(pipe_ends[1], &value, sizeof value) == sizeof value);
    stored = read(pipe_ends[0], address(page), sizeof value) == sizeof value;
    if (!stored) MUST(read(pipe_ends[0], &value, sizeof value) == sizeof value);
  }
  MUST(stored == (model[page].protection == (PROT_READ | PROT_WRITE)));
  if (stored) model[page].value = value;
}

static void change_mappings(void) {
  static const int protections[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE,
                                    PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE};
  int first = below(PAGES), count = 1 + below(below(8) ? 8 : 600), to = below(PAGES);
  int protection = protections[below(5)], kind = below(5);
  if (count > PAGES - first) count = PAGES - first;
  if (kind == 0 || model[first].protection == UNMAPPED) {
    map(first, count, protection);
    return;
  }
  for (int i = 0; i < count; i++)
    if (model[first + i].protection == UNMAPPED) count = i;
  if (kind == 1) {
    MUST(mprotect(address(first), count * PAGE, protection) == 0);
    for (int i = first; i < first + count; i++) model[i].protection = protection;
  } else if (kind == 2) {
    MUST(madvise(address(first), count * PAGE, MADV_DONTNEED) == 0);
    for (int i = first; i < first + count; i++) model[i].value = 0;
  } else if (kind == 3) {
    MUST(munmap(address(first), count * PAGE) == 0);
    for (int i = first; i < first + count; i++) model[i].protection = UNMAPPED;
  } else if (to != first) {
    MUST(mremap(address(first), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, address(to)) ==
         address(to));
    model[to] = model[first];
    model[first].protection = UNMAPPED;
    verify(to);
  }
  verify(first);
}

static void wander(int steps) {
  for (int step = 0; step < steps; step++) {
    if (below(6) == 0) change_mappings();
    store(below(PAGES));
    verify(below(PAGES));
  }
}

/* Parent and child go on side by side, each with its own copy of the model. */
static void branch(int generations) {
  for (int sibling = 0; sibling < 2 && generations > 0; sibling++) {
    wander(100);
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
      seed = ~seed;
      MUST(pipe(pipe_ends) == 0);
      branch(generations - 1);
      _exit(0);
    }
    wander(100);
    MUST(exits_with(child, 0));
  }
  wander(50);
  for (int page = 0; page < PAGES; page++)
    if (model[page].protection > PROT_NONE) verify(page);
}

static void start(unsigned first_seed) {
  seed = first_seed;
  map(0, PAGES, PROT_READ | PROT_WRITE);
  for (int page = 0; page < PAGES; page++) store(page);
}

int main(void) {
  area = mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(area != MAP_FAILED && pipe(pipe_ends) == 0);
  start(1);
  wander(2000);
  dprintf(1, "ok one process agrees with the model\n");
  start(2);
  branch(3);
  dprintf(1, "ok three generations of forks agree with their models\n");
  return 0;
}
