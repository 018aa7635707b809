// The guest's vDSO: clocks read from the time stamp counter. When the scale is out of date it makes
// the real system call, which renews the scale, so an idle sandbox needs no timer.
#include <sys/syscall.h>
#include <sys/time.h>

#include <ctime>

#include "vcpu/guest/abi.h"

namespace kvmsbx::vcpu {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

template <typename First, typename Second>
long Call(long number, First first, Second second) {
  asm volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
  return number;
}

[[gnu::always_inline]] inline bool Read(clockid_t clock, timespec& time) {
  const ClockScale& scale = GuestCommon().clock;
  const std::atomic<int64_t>* offset = nullptr;
  if (clock == CLOCK_REALTIME) {
    offset = &scale.realtime_offset;
  } else if (clock == CLOCK_BOOTTIME) {
    offset = &scale.boottime_offset;
  } else if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE &&
             clock != CLOCK_MONOTONIC_RAW) {
    return false;
  }
  int64_t nanos = 0;
  if (!scale.Read(offset, nanos)) return false;
  time.tv_sec = static_cast<time_t>(static_cast<uint64_t>(nanos) / kSecond);
  time.tv_nsec = static_cast<long>(static_cast<uint64_t>(nanos) % kSecond);
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): Linux chose these names.
#pragma GCC visibility push(default)
extern "C" {

long __vdso_clock_gettime(clockid_t clock, timespec* time) {
  return Read(clock, *time) ? 0 : Call(SYS_clock_gettime, clock, time);
}

long __vdso_gettimeofday(timeval* time, struct timezone* zone) {
  timespec now;
  if (time == nullptr || zone != nullptr || !Read(CLOCK_REALTIME, now)) {
    return Call(SYS_gettimeofday, time, zone);
  }
  *time = {now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

time_t __vdso_time(time_t* seconds) {
  timespec now;
  if (!Read(CLOCK_REALTIME, now)) return Call(SYS_time, seconds, 0);
  if (seconds != nullptr) *seconds = now.tv_sec;
  return now.tv_sec;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace kvmsbx::vcpu
