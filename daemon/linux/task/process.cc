#include "daemon/linux/task/process.h"

#include <algorithm>

#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/time/process_timers.h"

namespace kvmsbx {
namespace {

constexpr rlim_t kMebibyte = 1 << 20;

// Linux's defaults.
rlimit InitialLimit(int resource, const Kernel& kernel) {
  switch (resource) {
    case RLIMIT_STACK:
      return {8 * kMebibyte, RLIM_INFINITY};
    case RLIMIT_CORE:
      return {0, RLIM_INFINITY};
    case RLIMIT_NOFILE:
      return {kernel.max_open_files, kernel.max_open_files};
    case RLIMIT_MEMLOCK:
      return {8 * kMebibyte, 8 * kMebibyte};
    case RLIMIT_NPROC:
    case RLIMIT_SIGPENDING:
      return {32768, 32768};
    case RLIMIT_MSGQUEUE:
      return {819200, 819200};
    case RLIMIT_NICE:
    case RLIMIT_RTPRIO:
      return {0, 0};
    default:
      return {RLIM_INFINITY, RLIM_INFINITY};
  }
}

}  // namespace

ResourceUsage& ResourceUsage::operator+=(const ResourceUsage& other) {
  user_time += other.user_time;
  system_time += other.system_time;
  peak_resident_bytes = std::max(peak_resident_bytes, other.peak_resident_bytes);
  page_faults += other.page_faults;
  sleeps += other.sleeps;
  return *this;
}

rusage ResourceUsage::ToRusage() const {
  rusage usage = {.ru_utime = ToTimeval(user_time), .ru_stime = ToTimeval(system_time)};
  usage.ru_maxrss = static_cast<long>(peak_resident_bytes / 1024);
  usage.ru_minflt = static_cast<long>(page_faults);
  usage.ru_nvcsw = static_cast<long>(sleeps);
  return usage;
}

Process::Process(Kernel& kernel, pid_t pid)
    : actions(std::make_shared<SignalActions>()),
      timers(std::make_unique<ProcessTimers>(*this)),
      kernel_(kernel),
      pid_(pid),
      start_time_(*ClockNow(CLOCK_BOOTTIME)) {
  for (size_t resource = 0; resource < RLIM_NLIMITS; ++resource) {
    const rlimit limit = InitialLimit(static_cast<int>(resource), kernel);
    soft_limits_[resource] = limit.rlim_cur;
    hard_limits_[resource] = limit.rlim_max;
  }
}

Process::~Process() = default;

rlimit Process::GetLimit(int resource) const {
  return {Limit(resource), hard_limits_[static_cast<size_t>(resource)]};
}

void Process::SetLimit(int resource, rlimit limit) {
  soft_limits_[static_cast<size_t>(resource)] = limit.rlim_cur;
  hard_limits_[static_cast<size_t>(resource)] = limit.rlim_max;
  if (resource == RLIMIT_CPU && state < State::kExiting) timers->WatchCpuLimit();
  if (resource == RLIMIT_STACK && !tasks.empty() && tasks[0]->resources().space) {
    tasks[0]->space().stack_limit = limit.rlim_cur;
  }
}

ResourceUsage Process::Usage() const {
  ResourceUsage usage = dead_threads_usage;
  for (const Task* task : tasks) usage += task->Usage();
  return usage;
}

}  // namespace kvmsbx
