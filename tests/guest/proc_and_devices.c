/* /proc and /sys agree with the system calls, and the memory devices behave. */
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "check.h"

static char text[1 << 18];

static long slurp(const char* format, long number) {
  char path[128];
  long size = 0;
  snprintf(path, sizeof path, format, number);
  int fd = open(path, O_RDONLY);
  if (fd < 0) return -1;
  for (long n; (n = read(fd, text + size, 1000)) > 0;) size += n;
  text[size] = 0;
  close(fd);
  return size;
}

static long field(const char* label, int base) {
  const char* at = strstr(text, label);
  return at ? strtol(at + strlen(label), NULL, base) : -1;
}

static void* second_thread(void* unused) {
  struct stat st;
  MUST(prctl(PR_SET_NAME, "second") == 0);
  CHECK(slurp("/proc/self/task/%ld/comm", gettid()) > 0 && strcmp(text, "second\n") == 0 &&
            slurp("/proc/thread-self/status", 0) > 0 && field("\nPid:", 10) == gettid() &&
            field("Threads:", 10) == 2 && stat("/proc/self/task", &st) == 0 && st.st_nlink == 4,
        "a thread has a directory");
  return unused;
}

static void processes(const char* program) {
  int pid, parent, group, session, fields = 1;
  char state;
  MUST(slurp("/proc/self/stat", 0) > 0);
  for (const char* c = text; *c; c++) fields += *c == ' ';
  CHECK(sscanf(text, "%d %*s %c %d %d %d", &pid, &state, &parent, &group, &session) == 5 &&
            pid == getpid() && state == 'R' && parent == getppid() && group == getpgrp() &&
            session == getsid(0) && fields == 52,
        "stat has the ids and 52 fields");
  signal(SIGUSR1, SIG_IGN);
  umask(027);
  CHECK(slurp("/proc/%ld/status", getpid()) > 0 && field("Uid:", 10) == getuid() &&
            field("Umask:", 8) == 027 && (field("SigIgn:", 16) & 1 << (SIGUSR1 - 1)) &&
            field("VmRSS:", 10) > 0,
        "status has the user, mask, signals and memory");
  CHECK(slurp("/proc/self/cmdline", 0) == (long)strlen(program) + 1 && strcmp(text, program) == 0,
        "cmdline has the arguments");
  CHECK(slurp("/proc/0%ld/stat", getpid()) == -1 && errno == ENOENT, "a pid has one spelling");

  struct stat space;
  char link[64] = "";
  MUST(stat("/proc/self/ns/pid", &space) == 0 && readlink("/proc/self/ns/pid", link, 63) > 0);
  CHECK(strtoul(link + strlen("pid:["), NULL, 10) == space.st_ino, "a namespace has an identity");

  pthread_t thread;
  MUST(pthread_create(&thread, NULL, second_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);

  pid_t child = fork();
  if (child == 0) _exit(0);
  MUST(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
  CHECK(slurp("/proc/%ld/stat", child) > 0 && strstr(text, ") Z ") &&
            slurp("/proc/%ld/cmdline", child) == 0,
        "a zombie shows as one");
  snprintf(link, sizeof link, "/proc/%d", child);
  int directory = open(link, O_RDONLY);
  CHECK(syscall(SYS_pidfd_send_signal, directory, 0, NULL, 0) == 0, "its directory is a pidfd");
  CHECK(exits_with(child, 0) && slurp("/proc/%ld/stat", child) == -1 &&
            FAILS(syscall(SYS_pidfd_send_signal, directory, 0, NULL, 0), ESRCH),
        "and is gone once reaped");
}

static void memory(void) {
  char line[64], copy[4];
  char* pages = mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MUST(pages != MAP_FAILED && mprotect(pages + PAGE, PAGE, PROT_READ | PROT_WRITE) == 0);
  snprintf(line, sizeof line, "%lx-%lx rw-p 00000000 00:00 0", (long)pages + PAGE,
           (long)pages + 2 * PAGE);
  CHECK(slurp("/proc/self/maps", 0) > 0 && strstr(text, line) && strstr(text, " [stack]\n") &&
            strstr(text, "/libc.so"),
        "maps has mappings, the stack and libraries");
  int fd = open("/proc/self/mem", O_RDWR);
  CHECK(pwrite(fd, "abc", 4, (long)pages + PAGE) == 4 && strcmp(pages + PAGE, "abc") == 0 &&
            pread(fd, copy, 4, (long)pages + PAGE) == 4 && FAILS(pread(fd, copy, 4, 0), EIO),
        "mem reads and writes memory");
  uint64_t entries[2];
  CHECK(pread(open("/proc/self/pagemap", O_RDONLY), entries, 16, (long)pages / PAGE * 8) == 16 &&
            entries[0] >> 63 == 0 && entries[1] >> 63 == 1,
        "pagemap tells which pages are present");
  MUST(lseek(fd, 77, SEEK_SET) == 77);
  CHECK(slurp("/proc/self/fdinfo/%ld", fd) > 0 && field("pos:", 10) == 77 &&
            (field("flags:", 8) & O_ACCMODE) == O_RDWR,
        "fdinfo has the position and flags");
}

static void machine(void) {
  struct sysinfo info;
  struct utsname names;
  long processors = 0;
  MUST(sysinfo(&info) == 0 && uname(&names) == 0 && slurp("/proc/cpuinfo", 0) > 0);
  for (const char* at = text; (at = strstr(at, "processor\t")); at++) processors++;
  CHECK(processors == sysconf(_SC_NPROCESSORS_ONLN) && strstr(text, " sse2 "),
        "cpuinfo agrees with /sys");
  CHECK(slurp("/proc/meminfo", 0) > 0 &&
            field("MemTotal:", 10) == (long)(info.totalram * info.mem_unit / 1024),
        "meminfo agrees with sysinfo");
  CHECK(
      slurp("/proc/sys/kernel/osrelease", 0) > 0 && strcmp(strtok(text, "\n"), names.release) == 0,
      "/proc/sys agrees with uname");
  struct stat st;
  char device[64];
  MUST(stat("/proc", &st) == 0 && slurp("/proc/self/mountinfo", 0) > 0);
  snprintf(device, sizeof device, " %u:%u / /proc ", major(st.st_dev), minor(st.st_dev));
  CHECK(strstr(text, device), "mountinfo agrees with stat");
  CHECK(slurp("/proc/mounts", 0) > 0 && strstr(text, " /proc proc "), "/proc is a mount");
}

static void devices(void) {
  char bytes[8] = "1234567", other[8];
  int null = open("/dev/null", O_RDWR | O_TRUNC | O_CREAT, 0), zero = open("/dev/zero", O_RDWR);
  CHECK(write(null, bytes, 8) == 8 && read(null, bytes, 8) == 0 && !isatty(null), "null is empty");
  char* page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, zero, 0);
  CHECK(read(zero, bytes, 8) == 8 && bytes[3] == 0 && page != MAP_FAILED && page[9] == 0,
        "zero can be read and mapped");
  CHECK(FAILS(write(open("/dev/full", O_WRONLY), bytes, 1), ENOSPC), "full is full");
  int random = open("/dev/urandom", O_RDONLY);
  CHECK(read(random, bytes, 8) == 8 && read(random, other, 8) == 8 && memcmp(bytes, other, 8) != 0,
        "urandom does not repeat");
}

int main(int argc, char** argv) {
  processes(argv[0]);
  memory();
  machine();
  devices();
  return 0;
}
