// What a policy says about system calls.
//
//   if (rules.Covers(number)) {
//     if (const SyscallRule* rule = rules.Decide(number, args)) ...
//   }
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

namespace kvmsbx {

class Mistakes;
namespace v1 {
class Policy;
}

inline constexpr size_t kSyscallNumbers = 512;
using SyscallSet = std::bitset<kSyscallNumbers>;

struct SyscallRule {
  enum class Action { kAllow, kLog, kErrno, kKill };

  // Holds if (args[index] & mask) is inside [low, high], or with `outside`, if it is not.
  struct Condition {
    bool operator==(const Condition&) const = default;

    uint32_t index;
    uint64_t mask;
    uint64_t low;
    uint64_t high;
    bool outside;
  };

  // "syscalls[2]".
  std::string name;
  SyscallSet calls;
  std::vector<Condition> conditions;
  Action action = Action::kAllow;
  int error = 0;
};

class SyscallRules {
 public:
  SyscallRules() = default;
  SyscallRules(const v1::Policy& policy, Mistakes& mistakes);

  // Whether any rule could do more than allow this call.
  bool Covers(uint64_t number) const { return number < kSyscallNumbers && covered_[number]; }

  // The first rule that matches, or null if the call is simply allowed.
  const SyscallRule* Decide(uint64_t number, const std::array<uint64_t, 6>& args) const;

  const std::vector<SyscallRule>& rules() const { return rules_; }

 private:
  std::vector<SyscallRule> rules_;
  SyscallSet covered_;
};

// "openat", or the number if it has no name.
std::string SyscallName(uint64_t number);

}  // namespace kvmsbx
