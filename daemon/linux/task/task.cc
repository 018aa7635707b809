#include "daemon/linux/task/task.h"

#include <algorithm>

#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {

ABSL_CONST_INIT absl::Mutex tasks_mutex(absl::kConstInit);

Task::Task(std::shared_ptr<Process> process, pid_t tid,
           std::shared_ptr<const Credentials> credentials)
    : process_(std::move(process)),
      tid_(tid),
      credentials_(std::move(credentials)),
      state_(std::make_unique<ThreadState>()),
      runner_(std::make_unique<Runner>(*this)) {}

Task::~Task() = default;

GuestMemory& Task::memory() const { return *resources_.space; }

void Task::SetResources(TaskResources resources) {
  absl::MutexLock lock(&tasks_mutex);
  std::swap(resources_, resources);  // The old ones are dropped after the lock.
}

void Task::SetCredentials(Credentials credentials) {
  auto shared = std::make_shared<const Credentials>(std::move(credentials));
  absl::MutexLock lock(&tasks_mutex);
  credentials_ = std::move(shared);
  runner_->PublishIdentity();
}

Result<> Task::Block(Deadline deadline, std::span<pollfd> fds) {
  return runner_->Block(deadline, fds);
}

void Task::Wake() { runner_->Wake(); }

Result<> Task::RequireOwnThread() const {
  return runner_->on_mailbox() ? Errno::kNeedsOwnThread : Result<>();
}

Deadline Task::DeadlineAfter(Nanos timeout) { return runner_->DeadlineAfter(timeout); }

bool Task::Interrupted() const { return runner_->Interrupted(); }

char Task::StateLetter() const {
  if (state_->exited) return 'Z';
  if (state_->stopped) return 'T';
  return runner_->sleeping() ? 'S' : 'R';
}

ResourceUsage Task::Usage() const { return runner_->Usage(); }

WaitQueue::Entry::Entry(WaitQueue& queue, Task& task) : queue_(queue), task_(task) {
  absl::MutexLock lock(&queue_.mutex_);
  queue_.waiters_.push_back(&task_);
}

WaitQueue::Entry::~Entry() {
  absl::MutexLock lock(&queue_.mutex_);
  queue_.waiters_.erase(std::find(queue_.waiters_.begin(), queue_.waiters_.end(), &task_));
}

void WaitQueue::NotifyAll() {
  absl::MutexLock lock(&mutex_);
  for (Task* task : waiters_) task->Wake();
}

}  // namespace kvmsbx
