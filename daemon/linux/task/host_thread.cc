#include "daemon/linux/task/host_thread.h"

#include <absl/synchronization/mutex.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <vector>

#include "daemon/linux/time/clock.h"

namespace kvmsbx {
namespace {

constexpr int kKickSignal = SIGUSR1;
constexpr size_t kStackBytes = size_t{512} << 10;
constexpr size_t kMaxIdleThreads = 32;

struct Worker {
  std::function<void()> work;
  std::atomic<uint32_t> has_work = 1;
};

ABSL_CONST_INIT absl::Mutex pool_mutex(absl::kConstInit);

std::vector<Worker*>& IdleWorkers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(pool_mutex) {
  static auto* idle = new std::vector<Worker*>;
  return *idle;
}

void* Work(void* argument) {
  const std::unique_ptr<Worker> self(static_cast<Worker*>(argument));
  sigset_t kick;
  sigemptyset(&kick);
  sigaddset(&kick, kKickSignal);
  pthread_sigmask(SIG_UNBLOCK, &kick, nullptr);
  sched_setaffinity(0, sizeof(cpu_set_t), &HostCpus());
  for (;;) {
    std::exchange(self->work, nullptr)();
    self->has_work = 0;
    {
      absl::MutexLock lock(&pool_mutex);
      if (IdleWorkers().size() >= kMaxIdleThreads) return nullptr;
      IdleWorkers().push_back(self.get());
    }
    while (self->has_work == 0) SleepOn(self->has_work, 0);
  }
}

}  // namespace

Result<> RunOnHostThread(std::function<void()> work) {
  Worker* idle = nullptr;
  {
    absl::MutexLock lock(&pool_mutex);
    if (!IdleWorkers().empty()) {
      idle = IdleWorkers().back();
      IdleWorkers().pop_back();
    }
  }
  if (idle != nullptr) {
    idle->work = std::move(work);
    idle->has_work = 1;
    WakeSleeper(idle->has_work);
    return {};
  }
  auto* worker = new Worker{std::move(work)};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, Work, worker);
  pthread_attr_destroy(&attributes);
  if (error == 0) return {};
  delete worker;
  return Errno{EAGAIN};
}

pid_t HostThreadId() {
  thread_local const pid_t id = gettid();
  return id;
}

Nanos HostThreadCpuTime(pid_t thread) {
  constexpr unsigned kThreadSchedulerClock = 6;
  return HostClock(
      static_cast<clockid_t>(~static_cast<unsigned>(thread) << 3 | kThreadSchedulerClock));
}

const cpu_set_t& HostCpus() {
  static const cpu_set_t cpus = [] {
    cpu_set_t set = {};
    if (sched_getaffinity(0, sizeof set, &set) != 0) CPU_SET(0, &set);
    return set;
  }();
  return cpus;
}

void InstallKickHandler() {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;  // Neither KVM_RUN nor ppoll is restarted.
  sigaction(kKickSignal, &action, nullptr);
}

void Kick(pid_t thread) {
  static const pid_t process = getpid();
  tgkill(process, thread, kKickSignal);
}

void SleepOn(std::atomic<uint32_t>& word, uint32_t value, Nanos timeout) {
  const timespec time = ToTimespec(timeout);
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, timeout == kForever ? nullptr : &time);
}

void WakeSleeper(std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace kvmsbx
