// Carries out a policy's system call rules.
#pragma once

#include "daemon/linux/kernel.h"
#include "daemon/monitor/notifier.h"
#include "daemon/monitor/repeat_filter.h"
#include "policy/syscall_rules.h"

namespace kvmsbx {

class RuleFilter final : public SyscallFilter {
 public:
  RuleFilter(SyscallRules rules, Notifier& notifier)
      : rules_(std::move(rules)), notifier_(notifier) {}

  Result<> Check(Task& task, int number, const SyscallArgs& args) override;
  bool Watches(int number) const override { return rules_.Covers(number); }

 private:
  const SyscallRules rules_;
  Notifier& notifier_;
  RepeatFilter repeats_{100};
};

}  // namespace kvmsbx
