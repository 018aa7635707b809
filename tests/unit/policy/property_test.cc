// The matchers against plain references, on seeded random policies.
#include <gtest/gtest.h>

#include <random>

#include "policy/ceiling.h"
#include "proto/policy.pb.h"

namespace kvmsbx {
namespace {

constexpr int kSeeds = 300;

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  uint32_t Below(uint32_t end) { return engine_() % end; }

  // Names that are prefixes of one another, and one that sorts before the slash.
  std::vector<std::string> Names() {
    const char* const kNames[] = {"a", "ab", "a-", "b"};
    std::vector<std::string> names(Below(5));
    for (std::string& name : names) name = kNames[Below(4)];
    return names;
  }

  std::string Spell(const std::vector<std::string>& names, bool untidy) {
    const char* const kJoints[] = {"/", "//", "/./", "/x/../"};
    std::string path;
    for (const std::string& name : names) path += kJoints[untidy ? Below(4) : 0] + name;
    return path.empty() || (untidy && Below(2) == 0) ? path + "/" : path;
  }

  // Close to the edges of the special ranges.
  uint32_t Address() {
    const uint32_t kNear[] = {0, 0x0a000000, 0x7f000000, 0xa9fe0000, 0xcb007100};
    return kNear[Below(5)] + (Below(3) - 1) * (1U << Below(26)) + Below(2);
  }

 private:
  std::mt19937 engine_;
};

std::string Dotted(uint32_t a) {
  return std::to_string(a >> 24) + "." + std::to_string(a >> 16 & 255) + "." +
         std::to_string(a >> 8 & 255) + "." + std::to_string(a & 255);
}

v1::Policy RandomFiles(Dice& dice, int rules) {
  v1::Policy policy;
  for (int i = 0; i < rules; ++i) {
    v1::FileRule& rule = *policy.add_filesystem();
    rule.set_path(dice.Spell(dice.Names(), false));
    rule.set_access(static_cast<v1::FileRule::Access>(1 + dice.Below(3)));
  }
  return policy;
}

TEST(Property, TheLongestPathDecides) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Dice dice(seed);
    v1::Policy source;
    std::vector<std::vector<std::string>> paths(dice.Below(12));
    for (size_t i = 0; i < paths.size(); ++i) {
      paths[i] = dice.Names();
      source.add_filesystem()->set_path(dice.Spell(paths[i], true));
      source.mutable_filesystem()->rbegin()->set_source("/" + std::to_string(i));
    }
    const auto policy = Policy::Compile(source).value();
    for (int query = 0; query < 50; ++query) {
      const std::vector<std::string> names = dice.Names();
      std::string expected;
      size_t longest = 0;
      for (size_t i = 0; i < paths.size(); ++i) {
        if (paths[i].size() < longest || paths[i].size() > names.size() ||
            !std::equal(paths[i].begin(), paths[i].end(), names.begin())) {
          continue;
        }
        longest = paths[i].size();
        expected = "/" + std::to_string(i);
      }
      const FileRule* rule = policy->files.Match(CleanPath(dice.Spell(names, true)));
      ASSERT_EQ(rule != nullptr ? rule->source : "", expected) << "seed " << seed;
    }
  }
}

TEST(Property, RangesMatchAsIntegersDo) {
  const auto local = [](uint32_t a) { return a >> 24 == 0 || a >> 24 == 127 || a >> 16 == 0xa9fe; };
  for (int seed = 0; seed < kSeeds * 10; ++seed) {
    Dice dice(seed);
    const uint32_t base = dice.Address();
    const uint32_t bits = dice.Below(33);
    const uint32_t low = 1 + dice.Below(3);
    const uint32_t high = low + dice.Below(2);
    const std::string text = Dotted(base) + "/" + std::to_string(bits) + ":" + std::to_string(low) +
                             "-" + std::to_string(high);
    const Firewall firewall({NetworkRule::ParseConnect(text).value()}, {});
    const uint32_t rest = bits == 32 ? 0 : UINT32_MAX >> bits;
    const bool names_local = local(base) && bits >= (base >> 16 == 0xa9fe ? 16 : 8);
    for (int query = 0; query < 30; ++query) {
      const uint32_t address = dice.Address();
      const uint16_t port = dice.Below(6);
      const bool expected = (address | rest) == (base | rest) && port >= low && port <= high &&
                            (!local(address) || names_local);
      const std::string spelled = (dice.Below(2) == 0 ? "::ffff:" : "") + Dotted(address);
      ASSERT_EQ(firewall.AllowsConnect({*IpAddress::Parse(spelled), port}), expected)
          << text << " " << spelled << " " << port;
    }
  }
}

TEST(Property, TheFirstMatchingCallRuleDecides) {
  const char* const kCalls[] = {"read", "write", "open", "close"};
  for (int seed = 0; seed < kSeeds; ++seed) {
    Dice dice(seed);
    v1::Policy source;
    for (int i = 0; i < 6; ++i) {
      v1::SyscallRule& rule = *source.add_syscalls();
      rule.add_names(kCalls[dice.Below(4)]);
      rule.set_action(static_cast<v1::SyscallRule::Action>(1 + dice.Below(4)));
      for (uint32_t n = dice.Below(3); n > 0; --n) {
        auto& test = *rule.add_args();
        test.set_index(dice.Below(2));
        test.set_op(static_cast<v1::SyscallRule::Argument::Op>(1 + dice.Below(6)));
        test.set_value(dice.Below(3));
      }
    }
    const auto policy = Policy::Compile(source).value();
    for (int query = 0; query < 50; ++query) {
      const uint32_t number = dice.Below(4);
      // The high half must not matter.
      const std::array<uint64_t, 6> args = {dice.Below(3) | uint64_t{dice.Below(2)} << 32,
                                            dice.Below(3)};
      std::string expected;
      for (int i = source.syscalls_size() - 1; i >= 0; --i) {
        const v1::SyscallRule& rule = source.syscalls(i);
        bool matches = rule.names(0) == kCalls[number];
        for (const auto& test : rule.args()) {
          const uint64_t a = static_cast<uint32_t>(args[test.index()]);
          const uint64_t b = test.value();
          matches &= std::array{a == b, a != b, (a < b), a <= b, (a > b), a >= b}[test.op() - 1];
        }
        if (!matches) continue;
        expected = rule.action() == v1::SyscallRule::ACTION_ALLOW
                       ? ""
                       : "syscalls[" + std::to_string(i) + "]";
      }
      const SyscallRule* rule = policy->syscalls.Decide(number, args);
      ASSERT_EQ(rule != nullptr ? rule->name : "", expected) << "seed " << seed;
    }
  }
}

TEST(Property, WhatIsUnderACeilingGrantsNoMoreThanIt) {
  const auto level = [](const Policy& policy, const std::string& path) {
    const FileRule* rule = policy.files.Match(path);
    return rule == nullptr ? FileAccess::kNone : rule->access;
  };
  int accepted = 0;
  for (int seed = 0; seed < kSeeds * 10; ++seed) {
    Dice dice(seed);
    const auto ceiling = Policy::Compile(RandomFiles(dice, 5)).value();
    const auto policy = Policy::Compile(RandomFiles(dice, 3)).value();
    // Access changes only where a rule is.
    bool within = true;
    for (const auto& side : {ceiling, policy}) {
      for (const auto& [path, rule] : side->files.rules()) {
        within &= level(*policy, path) <= level(*ceiling, path);
      }
    }
    ASSERT_EQ(CheckCeiling(*policy, *ceiling).ok(), within) << "seed " << seed;
    accepted += within;
  }
  EXPECT_GT(accepted, kSeeds);
}

}  // namespace
}  // namespace kvmsbx
