#include "daemon/linux/procfs/subject.h"

#include "daemon/linux/kernel.h"

namespace kvmsbx {

const Credentials& Subject::Found::credentials() const {
  static const Credentials* const root = new Credentials(Credentials::For(0, 0));
  return task != nullptr ? task->credentials() : *root;
}

Result<Subject::Found> Subject::Find(const Task& reader) const {
  Process* process = reader.kernel().FindProcess(pid_);
  if (process == nullptr || process->start_time() != born_) return Errno{ESRCH};
  if (tid_ == pid_) return Found{*process, process->leader.get()};
  Task* task = reader.kernel().FindTask(tid_);
  if (task == nullptr || &task->process() != process) return Errno{ESRCH};
  return Found{*process, task};
}

Result<TaskResources> Subject::Resources(const Task& reader) const {
  absl::MutexLock lock(&tasks_mutex);
  const Task* task = TRY(Find(reader)).task;
  return task != nullptr ? task->resources() : TaskResources{};
}

Result<TaskResources> Subject::Inspect(const Task& reader) const {
  absl::MutexLock lock(&tasks_mutex);
  const Found found = TRY(Find(reader));
  if (reader.pid() != pid_ &&
      !reader.credentials().MayInspect(found.credentials(), found.process.dumpable)) {
    return Errno{EACCES};
  }
  return found.task != nullptr ? found.task->resources() : TaskResources{};
}

}  // namespace kvmsbx
