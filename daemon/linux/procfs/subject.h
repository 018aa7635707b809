// The process or thread that a directory of /proc describes.
#pragma once

#include "daemon/linux/procfs/tree.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

// It keeps nothing alive. Once its task is gone, everything gives ESRCH.
class Subject {
 public:
  struct Found {
    const Credentials& credentials() const;

    Process& process;
    Task* task;  // Null for init.
  };

  // With `whole_process`, times and counts are the sums over all threads.
  Subject(const Process& process, pid_t tid, bool whole_process)
      : pid_(process.pid()), tid_(tid), born_(process.start_time()), whole_(whole_process) {}

  pid_t pid() const { return pid_; }
  pid_t tid() const { return tid_; }
  bool whole_process() const { return whole_; }

  Result<Found> Find(const Task& reader) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // All null for init and for a task that has exited.
  Result<TaskResources> Resources(const Task& reader) const ABSL_LOCKS_EXCLUDED(tasks_mutex);
  // The same, but EACCES unless the reader may look inside the task.
  Result<TaskResources> Inspect(const Task& reader) const ABSL_LOCKS_EXCLUDED(tasks_mutex);

 private:
  pid_t pid_;
  pid_t tid_;
  Nanos born_;  // Tells it from a later process with the same pid.
  bool whole_;
};

}  // namespace kvmsbx
