// A file that stands for a process, and becomes readable when it has exited.
#pragma once

#include "daemon/linux/fs/file.h"
#include "daemon/linux/task/process.h"

namespace kvmsbx {

class PidFile final : public FlaggedFile {
 public:
  static Result<std::shared_ptr<PidFile>> Create(std::shared_ptr<Process> process, int flags);
  PidFile(std::shared_ptr<Process> process, int flags, UniqueFd flag);
  ~PidFile() override;

  Process& process() const { return *process_; }
  std::string Details() const override;

 private:
  const std::shared_ptr<Process> process_;
};

}  // namespace kvmsbx
