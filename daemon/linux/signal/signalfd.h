// A file that reads the signals of whoever reads it.
//
// It has one readiness for all its users, where Linux has one for each. It counts the process that
// last set its mask or read it, and processes forked since that have not executed a program.
#pragma once

#include "daemon/linux/fs/file.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

class SignalFile final : public FlaggedFile {
 public:
  SignalFile(int flags, UniqueFd flag);
  ~SignalFile() override;

  void SetMask(Task& task, SignalSet mask);
  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  std::string Details() const override;

  static void NoteArrival(Process& process, int signal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  static void NoteDeparture(Process& process, int signal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

 private:
  bool Serves(const Process& process) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void Refresh(Kernel& kernel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

  const Nanos created_;
  std::atomic<SignalSet> mask_ = 0;
  pid_t user_ ABSL_GUARDED_BY(tasks_mutex) = 0;
};

}  // namespace kvmsbx
