/* Terabyte reservations are cheap, can be committed piecemeal, and count as occupied for
 * MAP_FIXED_NOREPLACE. */
#include "check.h"

#define TIB (1L << 40)
#define RW (PROT_READ | PROT_WRITE)
#define LAZY (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

int main(void) {
  char* heap = mmap(NULL, TIB, PROT_NONE, LAZY, -1, 0);
  CHECK(heap != MAP_FAILED, "1 TiB reserved with PROT_NONE");
  char* shadow = mmap(NULL, 8 * TIB, RW, LAZY, -1, 0);
  CHECK(shadow != MAP_FAILED, "8 TiB mapped writable with MAP_NORESERVE");
  int ok = 1;
  for (long i = 0; i < 16; i++) {
    char *h = heap + i * (TIB / 16), *s = shadow + i * (TIB / 2) + 5;
    MUST(mprotect(h, PAGE, RW) == 0 && *h == 0 && *s == 0);
    *h = *s = (char)(i + 1);
  }
  for (long i = 0; i < 16; i++)
    ok &= heap[i * (TIB / 16)] == i + 1 && shadow[i * (TIB / 2) + 5] == i + 1;
  CHECK(ok, "widely scattered pages start zero and hold their values");
  pid_t pid = fork();
  if (pid == 0) _exit(heap[TIB / 2] + shadow[7 * TIB + 5]);
  CHECK(exits_with(pid, 9 + 15), "fork copies them");

  MUST(mmap(heap, TIB / 4, PROT_NONE, LAZY | MAP_FIXED, -1, 0) == heap &&
       mprotect(heap, PAGE, RW) == 0);
  CHECK(heap[0] == 0 && heap[TIB / 4] == 5, "MAP_FIXED over a part discards just that part");

  char* hole = heap + TIB / 2 + 16 * PAGE;
  CHECK(FAILS(mmap(hole, PAGE, RW, LAZY | MAP_FIXED_NOREPLACE, -1, 0), EEXIST),
        "NOREPLACE inside a reservation gives EEXIST");
  char* other = mmap(hole, PAGE, RW, LAZY, -1, 0);
  CHECK(other != MAP_FAILED && (uintptr_t)other - (uintptr_t)heap >= TIB,
        "a plain hint is placed outside the reservation");
  MUST(munmap(hole, 2 * PAGE) == 0);
  CHECK(FAILS(mmap(hole, 3 * PAGE, RW, LAZY | MAP_FIXED_NOREPLACE, -1, 0), EEXIST),
        "a partial overlap gives EEXIST");
  CHECK(mmap(hole, 2 * PAGE, RW, LAZY | MAP_FIXED_NOREPLACE, -1, 0) == hole,
        "an exact fit lands at the address");
  CHECK(munmap(heap, TIB) == 0 && munmap(shadow, 8 * TIB) == 0, "both unmap in one call each");
  return 0;
}
