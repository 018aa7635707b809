/* Limits, priorities and policies are checked, kept and inherited. */
#include <sched.h>
#include <sys/personality.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/times.h>

#include "check.h"

static void limits(void) {
  struct rlimit old, limit = {10, 20};
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && FAILS(dup2(1, 10), EBADF), "a limit takes effect");
  CHECK(FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){21, 20}), EINVAL) &&
            FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){10, 21}), EPERM) &&
            FAILS(getrlimit(99, &old), EINVAL),
        "bad limits are refused");
  pid_t child = fork();
  if (child == 0) _exit(pause());
  CHECK(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){5, 5}, &old) == 0 && old.rlim_cur == 10 &&
            prlimit(child, RLIMIT_NOFILE, NULL, &old) == 0 && old.rlim_max == 5,
        "prlimit reaches a child, which has inherited its limits");
  MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

static void priorities(void) {
  struct sched_param zero = {0}, one = {1};
  MUST(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}) == 0);
  MUST(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}) == 0);
  CHECK(setpriority(PRIO_PROCESS, 0, 99) == 0 && getpriority(PRIO_PROCESS, 0) == 19 &&
            FAILS(setpriority(PRIO_PROCESS, 0, 18), EACCES),
        "niceness is clamped and only rises");
  CHECK(FAILS(sched_setscheduler(0, SCHED_FIFO, &one), EPERM) &&
            FAILS(sched_setscheduler(0, SCHED_FIFO, &zero), EINVAL) &&
            FAILS(sched_setparam(0, &one), EINVAL),
        "real time is refused");
  cpu_set_t cpus;
  CHECK(sched_getscheduler(1) >= 0 && sched_getaffinity(1, sizeof cpus, &cpus) == 0 &&
            FAILS(sched_setscheduler(1, 99, &zero), EINVAL),
        "init has a schedule too");
  MUST(sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, &zero) == 0);
  MUST(syscall(SYS_ioprio_set, 1, 0, 2 << 13 | 6) == 0);
  pid_t child = fork();
  if (child == 0) {
    _exit(sched_getscheduler(0) != SCHED_BATCH || getpriority(PRIO_PROCESS, 0) != 19 ||
          syscall(SYS_ioprio_get, 1, 0) != (2 << 13 | 6));
  }
  CHECK(exits_with(child, 0), "a child inherits all but the reset flag");
}

static void usage(void) {
  struct rusage used;
  struct tms ticks;
  pid_t child = fork();
  if (child == 0) {
    while (clock() < CLOCKS_PER_SEC / 20) continue;
    _exit(0);
  }
  MUST(exits_with(child, 0) && getrusage(RUSAGE_CHILDREN, &used) == 0 && times(&ticks) != -1);
  CHECK(used.ru_utime.tv_usec + used.ru_stime.tv_usec >= 40000 &&
            ticks.tms_cutime + ticks.tms_cstime >= 3,
        "a reaped child's time is counted");
}

int main(void) {
  if (geteuid() == 0) MUST(setuid(1000) == 0);
  limits();
  priorities();
  usage();

  struct sysinfo info;
  CHECK(sysinfo(&info) == 0 && info.freeram <= info.totalram && info.procs > 0 && info.uptime > 0,
        "sysinfo is consistent");
  struct stat proc;
  char space[32];
  CHECK(stat("/proc", &proc) == 0 && syscall(SYS_ustat, proc.st_dev, space) == 0 &&
            FAILS(syscall(SYS_ustat, -1, space), EINVAL),
        "ustat finds a file system by its device");
  struct timeval timeout = {0, 10};
  CHECK(personality(STICKY_TIMEOUTS) != -1 && syscall(SYS_select, 0, 0, 0, 0, &timeout) == 0 &&
            timeout.tv_usec == 10,
        "a personality can keep select from changing its timeout");
  uint64_t a = 0, b = 0;
  CHECK(getrandom(&a, 8, 0) == 8 && getrandom(&b, 8, 0) == 8 && a != b &&
            FAILS(getrandom(&a, 8, 99), EINVAL) && FAILS(syscall(SYS_getrandom, 1, 8, 0), EFAULT),
        "getrandom fills its buffer");
  return 0;
}
