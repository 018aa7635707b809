// Tasks waiting for something inside the monitor. See Task::WaitUntil.
#pragma once

#include <absl/synchronization/mutex.h>

#include <vector>

namespace kvmsbx {

class Task;

class WaitQueue {
 public:
  // Keeps a task on the queue while it lives.
  class Entry {
   public:
    Entry(WaitQueue& queue, Task& task);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

   private:
    WaitQueue& queue_;
    Task& task_;
  };

  // May be called with any lock held.
  void NotifyAll();

 private:
  absl::Mutex mutex_;
  std::vector<Task*> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
