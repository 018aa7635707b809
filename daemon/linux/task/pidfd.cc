#include "daemon/linux/task/pidfd.h"

namespace kvmsbx {

Result<std::shared_ptr<PidFile>> PidFile::Create(std::shared_ptr<Process> process, int flags) {
  return std::make_shared<PidFile>(std::move(process), flags, TRY(NewFlag()));
}

PidFile::PidFile(std::shared_ptr<Process> process, int flags, UniqueFd flag)
    : FlaggedFile("[pidfd]", O_RDWR | flags, std::move(flag)), process_(std::move(process)) {
  absl::MutexLock lock(&tasks_mutex);
  process_->pidfds.push_back(this);
  if (process_->state >= Process::State::kZombie) SetReadable(true);
}

PidFile::~PidFile() {
  absl::MutexLock lock(&tasks_mutex);
  std::erase(process_->pidfds, this);
}

std::string PidFile::Details() const {
  absl::MutexLock lock(&tasks_mutex);
  const std::string pid =
      std::to_string(process_->state == Process::State::kReaped ? -1 : process_->pid());
  return "Pid:\t" + pid + "\nNSpid:\t" + pid + "\n";
}

}  // namespace kvmsbx
