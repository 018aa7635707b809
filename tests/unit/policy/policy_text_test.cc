#include "policy/text/policy_text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>

#include "policy/ceiling.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

using testing::HasSubstr;

constexpr char kExample[] = R"(name: web-worker
filesystem:
  - {path: /srv/app, access: read}
  - {path: /srv/app/secrets, access: none}
  - {path: /data, source: /var/lib/worker, access: write}
  - {path: /opt/tree, access: overlay}
  - {path: /etc/motd, content: "hello\n"}
network:
  connect: ["10.0.0.0/8:5432", "api.example.com:443", "*.example.org:443", "public:443"]
  listen: ["127.0.0.1:8080"]
syscalls:
  - {names: [mkdir, mkdirat], action: errno, errno: EACCES}
  - {names: ["@process"], action: kill, args: [{index: 0, mask: 0x10000, value: 0}]}
limits: {memory: 256MiB, cpus: 0.5, tasks: 64, timeout: 30s}
)";

v1::Policy Parse(const std::string& text) { return ParsePolicyText(text, "p").value(); }
std::shared_ptr<const Policy> Compile(const std::string& text) {
  return Policy::Compile(Parse(text)).value();
}
std::string Complaint(const std::string& text) {
  return std::string(ParsePolicyText(text, "p").status().message());
}

TEST(PolicyText, ReadsEveryPart) {
  const auto policy = Compile(kExample);
  EXPECT_EQ(policy->files.Match("/srv/app/secrets/key")->access, FileAccess::kNone);
  EXPECT_EQ(policy->files.Match("/data/x")->source, "/var/lib/worker");
  EXPECT_EQ(policy->files.Match("/etc/motd")->content, "hello\n");
  EXPECT_TRUE(policy->firewall.AllowsName("api.example.com"));
  EXPECT_EQ(policy->syscalls.Decide(SYS_mkdirat, {})->error, EACCES);
  EXPECT_NE(policy->syscalls.Decide(SYS_clone, {17}), nullptr);
  EXPECT_EQ(policy->syscalls.Decide(SYS_clone, {0x10011}), nullptr);
  EXPECT_EQ(policy->limits.memory, 256U << 20);
  EXPECT_EQ(policy->limits.timeout, absl::Seconds(30));
}

TEST(PolicyText, WhatIsWrittenReadsBack) {
  for (const char* text :
       {kExample, "{}", R"(filesystem: [{path: "/a: #b, [c]", content: ""}])",
        R"(filesystem: [{path: /é, content: "null"}, {path: /a, content: "~"}])"}) {
    EXPECT_EQ(Parse(FormatPolicy(Parse(text))).DebugString(), Parse(text).DebugString());
  }
}

TEST(PolicyText, ReadsFilesAsPeopleSaveThem) {
  const std::string clean =
      Parse("filesystem:\n- path: /a\n  access: write\nlimits:\n  cpu_time: 1s\n").DebugString();
  for (const char* text :
       {"\xef\xbb\xbf"
        "# comment\rfilesystem:\r- path: /a\r  access: write\rlimits:\r  cpu_time: 1s",
        "filesystem:\r\n- path: /a\r\n  access: write\r\nlimits:\r\n  cpu_time: 1s",
        "---\nFilesystem:\n- Path:   /a  \n  Access: WRITE\n\nlimits:\n  cpu-time: "
        "1s\nnetwork:\n...\n",
        "{\n\t\"filesystem\": [{\"path\": \"/a\", \"access\": \"ACCESS_WRITE\"}],\n"
        "\t\"limits\": {\"cpuTime\": \"1s\"}\n}"}) {
    EXPECT_EQ(Parse(text).DebugString(), clean) << text;
  }
}

TEST(PolicyText, MistakesHaveAPlaceAndASuggestion) {
  const std::pair<const char*, const char*> cases[] = {
      {"filesystem:\n  - {path: /a, acess: read}",
       "p:2:16: 'acess' is not a key here; did you mean 'access'?"},
      {"filesystem:\n  - {path: /a, access: writ}",
       "p:2:24: 'writ' is not a known access; did you mean 'write'?"},
      {"filesystem:\n  - {path: a}", "p:2:12: 'a' is not an absolute path; start it with /"},
      {"filesystem:\n  - {access: read}", "p:2:5: the rule needs a path"},
      {"filesystem: [{path: /a}, {path: /a/}]", "p:1:33: '/a/' already has a rule"},
      {"syscalls: [{names: [mkdri], action: log}]",
       "p:1:21: 'mkdri' is not a system call; did you mean 'mkdir'?"},
      {"syscalls: [{names: mkdir, action: errno, errno: EACCESS}]",
       "p:1:49: 'EACCESS' is not an errno; did you mean 'EACCES'?"},
      {"name: a\nname: b", "p:2:1: 'name' is given twice"},
      {"limits: {tasks: -1}", "p:1:17: '-1' is not a whole number from 0 to 4294967295"},
      {"limits:\n  memory:\n", "p:2:3: expected one value for memory"},
      {"", "p:1:1: the policy is empty; write {} for the default"},
      {"{}\n---\n{}", "p:3:1: a file holds only one policy"},
  };
  for (const auto& [text, complaint] : cases) EXPECT_EQ(Complaint(text), complaint);
  EXPECT_THAT(Complaint("network:\n  connect:\n    - *.a.com:443"), HasSubstr("quote"));
  EXPECT_THAT(Complaint("limits: {memory: lots, timeout: 0}"), HasSubstr("\np:1:33: '0' is not"));
}

TEST(PolicyText, HugeInputIsRefused) {
  EXPECT_THAT(Complaint(std::string(kMaxPolicyTextBytes + 1, ' ')), HasSubstr("larger than"));
  EXPECT_NE(Complaint(std::string(100000, '[')), "");
  std::string aliases = "filesystem: [&r {path: /a, content: " + std::string(100000, 'x') + "}";
  for (int i = 0; i < 1000; ++i) aliases += ", *r";
  EXPECT_THAT(Complaint(aliases + "]"), HasSubstr("expands"));
}

TEST(Policy, TheTopLayerDecides) {
  const auto policy =
      Policy::Compile(
          LayOver(Parse(kExample), Parse("filesystem: [{path: /srv/app, access: write}]\n"
                                         "syscalls: [{names: mkdir, action: allow}]\n"
                                         "limits: {tasks: 2}")))
          .value();
  EXPECT_EQ(policy->files.Match("/srv/app")->access, FileAccess::kWrite);
  EXPECT_FALSE(policy->syscalls.Covers(SYS_mkdir));
  EXPECT_TRUE(policy->syscalls.Covers(SYS_mkdirat));
  EXPECT_EQ(policy->limits.tasks, 2U);
  EXPECT_EQ(policy->limits.memory, 256U << 20);
}

TEST(Ceiling, NamesWhatIsTooMuch) {
  const auto ceiling = Compile("filesystem: [{path: /srv}, {path: /srv/key, access: none}]");
  const auto check = [&](const char* text) {
    return std::string(CheckCeiling(*Compile(text), *ceiling).message());
  };
  EXPECT_EQ(check("filesystem: [{path: /x, source: /srv/a, access: overlay}]"), "");
  EXPECT_EQ(check("filesystem: [{path: /x, source: /srv}, {path: /x/key, access: none}]"), "");
  EXPECT_THAT(check("filesystem: [{path: /x, source: /srv}]"), HasSubstr("reading /srv"));
  EXPECT_THAT(check("filesystem: [{path: /srv/a, access: write}]"), HasSubstr("writing /srv/a"));
  EXPECT_THAT(check("network: {connect: 'a.com:1'}"), HasSubstr("connect a.com:1"));
  EXPECT_THAT(check("limits: {memory: unlimited}"), HasSubstr("limits.memory"));
  EXPECT_FALSE(CheckCeiling(*ceiling, *Compile("syscalls: [{names: kill, action: log}]")).ok());
}

TEST(Units, SizesAndDurations) {
  EXPECT_EQ(*ParseSize("1.5g"), 3U << 29);
  EXPECT_EQ(*ParseSize("2 MB"), 2000000U);
  EXPECT_EQ(*ParseDuration("1h30m"), absl::Minutes(90));
  EXPECT_EQ(*ParseDuration("2.5"), absl::Milliseconds(2500));
  for (const char* text : {"", "-1", "1e3", "1x", "1.2.3", "99999999999T"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(Printable("é/日\x1b[2J\n\xff\xc2\x9b"), R"(é/日\x1b[2J\n\xff\xc2\x9b)");
}

}  // namespace
}  // namespace kvmsbx
