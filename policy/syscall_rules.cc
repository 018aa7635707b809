#include "policy/syscall_rules.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <seccomp.h>

#include <cstring>
#include <map>

#include "base/status.h"
#include "policy/mistake.h"
#include "proto/policy.pb.h"

namespace kvmsbx {
namespace {

constexpr std::pair<const char*, const char*> kGroups[] = {
    {"@attributes",
     "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes utimensat "
     "futimesat setxattr "
     "lsetxattr fsetxattr removexattr lremovexattr fremovexattr"},
    {"@create", "creat mkdir mkdirat mknod mknodat link linkat symlink symlinkat"},
    {"@delete", "unlink unlinkat rmdir rename renameat renameat2"},
    {"@exec", "execve execveat"},
    {"@identity",
     "setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid setgroups capset"},
    {"@ipc",
     "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open "
     "mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr"},
    {"@network",
     "socket socketpair connect bind listen accept accept4 sendto sendmsg sendmmsg recvfrom "
     "recvmsg recvmmsg shutdown getsockname getpeername getsockopt setsockopt"},
    {"@process", "fork vfork clone clone3"},
    {"@signal", "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"},
};

// Calls that are newer than libseccomp's table may be.
constexpr std::pair<const char*, int> kRecentCalls[] = {{"fchmodat2", 452}};

const std::map<std::string, size_t>& SyscallNumbers() {
  static const auto* const numbers = [] {
    auto* table = new std::map<std::string, size_t>;
    for (size_t number = 0; number < kSyscallNumbers; ++number) {
      std::string name = SyscallName(number);
      if (!absl::ascii_isdigit(name[0])) table->emplace(std::move(name), number);
    }
    return table;
  }();
  return *numbers;
}

absl::StatusOr<SyscallSet> ParseCalls(absl::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  SyscallSet calls;
  if (word == "@all") return calls.set();
  if (const auto it = SyscallNumbers().find(word); it != SyscallNumbers().end()) {
    return calls.set(it->second);
  }
  std::vector<std::string> choices = {"@all"};
  for (const auto& [group, members] : kGroups) {
    choices.emplace_back(group);
    if (word != group) continue;
    for (const absl::string_view member : absl::StrSplit(members, ' ')) {
      calls |= TRY_STATUS(ParseCalls(member));
    }
    return calls;
  }
  if (word.starts_with('@')) return Mistake(text, "is not a group" + Suggestion(word, choices));
  for (const auto& [name, number] : SyscallNumbers()) choices.push_back(name);
  return Mistake(text, "is not a system call" + Suggestion(word, choices));
}

absl::StatusOr<int> ParseErrno(absl::string_view text) {
  const std::string word = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text));
  if (word.empty()) return EPERM;
  if (word == "ENOTSUP") return ENOTSUP;
  if (word == "EWOULDBLOCK") return EWOULDBLOCK;
  std::vector<std::string> choices;
  for (int error = 1; error <= EHWPOISON; ++error) {
    const char* name = strerrorname_np(error);
    if (name == nullptr) continue;
    if (word == name || word == absl::StrCat(error)) return error;
    choices.emplace_back(name);
  }
  return Mistake(text, "is not an errno" + Suggestion(word, choices));
}

absl::StatusOr<SyscallRule::Condition> ParseCondition(const v1::SyscallRule::Argument& argument) {
  using Argument = v1::SyscallRule::Argument;
  const uint32_t index = argument.index();
  if (index > 5) return absl::InvalidArgumentError("arguments are numbered from 0 to 5");
  const uint64_t value = argument.value();
  const uint64_t width = value <= UINT32_MAX ? UINT32_MAX : UINT64_MAX;
  const uint64_t mask = argument.has_mask() ? argument.mask() : width;
  switch (const Argument::Op op = argument.op()) {
    case Argument::OP_UNSPECIFIED:
    case Argument::OP_EQ:
    case Argument::OP_NE:
      if (value & ~mask) return absl::InvalidArgumentError("the value has bits outside the mask");
      return SyscallRule::Condition{index, mask, value, value, op == Argument::OP_NE};
    case Argument::OP_LE:
    case Argument::OP_GT:
      return SyscallRule::Condition{index, mask, 0, value, op == Argument::OP_GT};
    case Argument::OP_GE:
    case Argument::OP_LT:
      return SyscallRule::Condition{index, mask, value, UINT64_MAX, op == Argument::OP_LT};
    default:
      return absl::InvalidArgumentError("unknown op");
  }
}

absl::StatusOr<SyscallRule::Action> ParseAction(v1::SyscallRule::Action action) {
  switch (action) {
    case v1::SyscallRule::ACTION_ALLOW:
      return SyscallRule::Action::kAllow;
    case v1::SyscallRule::ACTION_LOG:
      return SyscallRule::Action::kLog;
    case v1::SyscallRule::ACTION_ERRNO:
      return SyscallRule::Action::kErrno;
    case v1::SyscallRule::ACTION_KILL:
      return SyscallRule::Action::kKill;
    default:
      return absl::InvalidArgumentError("the rule needs an action: allow, log, errno or kill");
  }
}

SyscallRule ParseRule(const v1::SyscallRule& given, const std::string& field, Mistakes& mistakes) {
  SyscallRule rule{.name = field};
  if (given.names().empty()) mistakes.Add(field, "the rule names no system call");
  for (int i = 0; i < given.names_size(); ++i) {
    const auto calls = ParseCalls(given.names(i));
    if (mistakes.Check(absl::StrCat(field, ".names[", i, "]"), calls.status())) {
      rule.calls |= *calls;
    }
  }
  for (int i = 0; i < given.args_size(); ++i) {
    const auto condition = ParseCondition(given.args(i));
    if (mistakes.Check(absl::StrCat(field, ".args[", i, "]"), condition.status())) {
      rule.conditions.push_back(*condition);
    }
  }
  const auto action = ParseAction(given.action());
  if (!mistakes.Check(field + ".action", action.status())) return rule;
  rule.action = *action;
  if (rule.action == SyscallRule::Action::kErrno) {
    const auto error = ParseErrno(given.error());
    if (mistakes.Check(field + ".errno", error.status())) rule.error = *error;
  } else if (!given.error().empty()) {
    mistakes.Add(field + ".errno", "errno goes only with 'action: errno'");
  }
  return rule;
}

}  // namespace

SyscallRules::SyscallRules(const v1::Policy& policy, Mistakes& mistakes) {
  for (const v1::SyscallRule& given : policy.syscalls()) {
    rules_.push_back(ParseRule(given, absl::StrCat("syscalls[", rules_.size(), "]"), mistakes));
  }
  SyscallSet settled;
  for (const SyscallRule& rule : rules_) {
    if (rule.action != SyscallRule::Action::kAllow) covered_ |= rule.calls & ~settled;
    if (rule.conditions.empty()) settled |= rule.calls;
  }
}

const SyscallRule* SyscallRules::Decide(uint64_t number,
                                        const std::array<uint64_t, 6>& args) const {
  if (!Covers(number)) return nullptr;
  const auto holds = [&](const SyscallRule::Condition& condition) {
    const uint64_t value = args[condition.index] & condition.mask;
    return (value >= condition.low && value <= condition.high) != condition.outside;
  };
  for (const SyscallRule& rule : rules_) {
    if (rule.calls[number] && absl::c_all_of(rule.conditions, holds)) {
      return rule.action == SyscallRule::Action::kAllow ? nullptr : &rule;
    }
  }
  return nullptr;
}

std::string SyscallName(uint64_t number) {
  for (const auto& [name, known] : kRecentCalls) {
    if (number == static_cast<uint64_t>(known)) return name;
  }
  if (number >= kSyscallNumbers) return absl::StrCat(number);
  const std::unique_ptr<char, decltype(&free)> name(
      seccomp_syscall_resolve_num_arch(SCMP_ARCH_X86_64, static_cast<int>(number)), free);
  return name ? name.get() : absl::StrCat(number);
}

}  // namespace kvmsbx
