// The monitor's own threads, and how they sleep and are woken.
#pragma once

#include <sched.h>

#include <atomic>
#include <functional>

#include "base/result.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

// Runs `work` on an idle thread of the pool, or on a new one. EAGAIN if the host allows no more.
Result<> RunOnHostThread(std::function<void()> work);

// The host's id of the calling thread.
pid_t HostThreadId();
Nanos HostThreadCpuTime(pid_t thread);
// The processors that the monitor was started on.
const cpu_set_t& HostCpus();

// A kick makes a thread return from KVM_RUN or ppoll.
void InstallKickHandler();
void Kick(pid_t thread);

// Sleeps while `word` holds `value`, for at most `timeout`. It may return early.
void SleepOn(std::atomic<uint32_t>& word, uint32_t value, Nanos timeout = kForever);
void WakeSleeper(std::atomic<uint32_t>& word);

}  // namespace kvmsbx
