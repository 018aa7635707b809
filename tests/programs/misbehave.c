/* misbehave WAY: does one thing that ends in a fatal signal. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static volatile int forever = 1;

static int recurse(const volatile char* above) {
  volatile char frame[1024] = {*above};
  return forever ? recurse(frame) + frame[0] : 0;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  char* page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  puts("before");
  fflush(stdout);
#define WAY(name) if (strcmp(argv[1], name) == 0)
  WAY("wild_pointer") * (volatile char*)0x123456789000 = 1;
  WAY("kernel_pointer")(void) * (volatile char*)0xffffffff81000000;
  WAY("non_canonical")(void) * (volatile char*)0x8000000000000000;
  WAY("write_read_only") * (volatile char*)page = 1;
  WAY("execute_data")((void (*)(void))page)();
  WAY("stack_overflow") recurse(page);
  WAY("hlt") __asm__ volatile("hlt");
  WAY("cli") __asm__ volatile("cli");
  WAY("read_cr3") __asm__ volatile("mov %%cr3, %%rax" ::: "rax");
  WAY("wrmsr") __asm__ volatile("wrmsr" ::"c"(0xc0000082), "a"(0), "d"(0));
  WAY("port_in") __asm__ volatile("inb $0x60, %%al" ::: "rax");
  WAY("ud2") __asm__ volatile("ud2");
  WAY("int3") __asm__ volatile("int3");
  WAY("divide") __asm__ volatile("divl %0" ::"c"(0) : "rax", "rdx");
  WAY("int80") __asm__ volatile("mov $20, %%eax; int $0x80" ::: "rax");
  puts("after");
  return 0;
}
