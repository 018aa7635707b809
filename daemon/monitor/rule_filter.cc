#include "daemon/monitor/rule_filter.h"

#include "daemon/linux/task/task.h"

namespace kvmsbx {

Result<> RuleFilter::Check(Task& task, int number, const SyscallArgs& args) {
  using Action = SyscallRule::Action;
  const SyscallRule* rule = rules_.Decide(number, args);
  if (rule == nullptr) return {};
  internal::Notice notice;
  internal::Notice::Call& call = *notice.mutable_call();
  call.set_number(number);
  call.set_rule(rule->name);
  call.set_action(rule->action == Action::kLog     ? v1::SyscallRule::ACTION_LOG
                  : rule->action == Action::kErrno ? v1::SyscallRule::ACTION_ERRNO
                                                   : v1::SyscallRule::ACTION_KILL);
  if (repeats_.Admit(rule->name, std::to_string(number))) notifier_.Send(notice);
  if (rule->action == Action::kLog) return {};
  if (rule->action == Action::kErrno) return Errno{rule->error};
  // The supervisor ends the sandbox; until then, neither the caller nor its parent may go on.
  const absl::MutexLock lock(&tasks_mutex);
  for (const auto& [pid, process] : task.kernel().processes) {
    (void)process->SendSignal(KernelSignal(SIGKILL));
  }
  return Errno{EPERM};
}

}  // namespace kvmsbx
