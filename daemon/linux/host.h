// What the Linux layer asks of the world outside the sandbox. The monitor implements it.
#pragma once

#include <sys/types.h>

#include <string_view>

namespace kvmsbx {

class Task;

class Host {
 public:
  enum class Limit { kMemory, kTasks };

  virtual ~Host() = default;

  // A process that Kernel::Spawn started has ended with this wait status. No lock is held.
  virtual void ProcessExited(pid_t pid, int wait_status) = 0;
  // A request was refused because the sandbox is at a limit. tasks_mutex may be held.
  virtual void LimitReached(Limit limit) = 0;
  // The policy hid or refused `subject`: a path, an address or a call.
  virtual void Denied(const Task& task, std::string_view operation, std::string_view subject) = 0;
};

}  // namespace kvmsbx
