#include "policy/firewall.h"

#include <gtest/gtest.h>

namespace kvmsbx {
namespace {

Endpoint At(const char* address, uint16_t port = 443) { return {*IpAddress::Parse(address), port}; }
NetworkRule Rule(const char* text) { return NetworkRule::ParseConnect(text).value(); }
Firewall Connecting(const char* text) { return {{Rule(text)}, {}}; }

std::string Listening(const char* rule, const char* address) {
  const Firewall firewall({}, {NetworkRule::ParseListen(rule).value()});
  const std::optional<Endpoint> host = firewall.ListenAddress(At(address, 80));
  return host ? host->ToString() : "inside";
}

TEST(Firewall, MappedFormsAreOneAddress) {
  EXPECT_TRUE(Connecting("10.0.0.0/8:443").AllowsConnect(At("::ffff:10.1.2.3")));
  EXPECT_TRUE(Connecting("[::ffff:10.1.2.3]:443").AllowsConnect(At("10.1.2.3")));
  EXPECT_FALSE(Connecting("[::/0]:443").AllowsConnect(At("::ffff:10.1.2.3")));
  EXPECT_TRUE(Connecting("[fd00::]/8:443").AllowsConnect(At("fd12::1")));
}

TEST(Firewall, OnlyARuleThatNamesThemOpensHostLocalAddresses) {
  const std::vector<std::string> names = {"a.example.com"};
  for (const char* address : {"127.0.0.1", "127.9.9.9", "0.0.0.0", "169.254.1.1", "::1",
                              "::", "fe80::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1"}) {
    for (const char* rule : {"*:*", "public:*", "0.0.0.0/0:*", "[::/0]:*", "64.0.0.0/2:*",
                             "a.example.com:*", "*.example.com:*"}) {
      EXPECT_FALSE(Connecting(rule).AllowsConnect(At(address), names)) << rule << " " << address;
    }
  }
  EXPECT_TRUE(Connecting("127.0.0.1:443").AllowsConnect(At("127.0.0.1")));
  EXPECT_TRUE(Connecting("localhost:443").AllowsConnect(At("::1")));
  EXPECT_TRUE(Connecting("169.254.0.0/16:443").AllowsConnect(At("169.254.1.1")));
}

TEST(Firewall, PublicLeavesOutPrivateSpace) {
  const Firewall firewall = Connecting("public:443");
  for (const char* address : {"10.0.0.1", "172.31.0.1", "192.168.1.1", "100.64.0.1", "fd00::1",
                              "224.0.0.1", "255.255.255.255", "64:ff9b::a00:1"}) {
    EXPECT_FALSE(firewall.AllowsConnect(At(address))) << address;
  }
  EXPECT_TRUE(firewall.AllowsConnect(At("172.32.0.1")));
  EXPECT_TRUE(firewall.AllowsConnect(At("2600::1")));
  EXPECT_FALSE(firewall.AllowsConnect(At("172.32.0.1", 80)));
}

TEST(Firewall, NamesMatchWholeLabelsInAnyCase) {
  const Firewall firewall = Connecting("*.Example.org:443");
  EXPECT_TRUE(firewall.AllowsName("API.example.ORG."));
  EXPECT_TRUE(firewall.AllowsName("a.b.example.org"));
  EXPECT_FALSE(firewall.AllowsName("example.org"));
  EXPECT_FALSE(firewall.AllowsName("badexample.org"));
  EXPECT_FALSE(Connecting("10.0.0.0/8:443").AllowsName("example.org"));
  EXPECT_FALSE(firewall.AllowsConnect(At("203.0.113.1")));
  EXPECT_TRUE(firewall.AllowsConnect(At("203.0.113.1"), {"a.example.org"}));
}

TEST(Firewall, AWildcardBindIsNarrowedToTheRule) {
  EXPECT_EQ(Listening("127.0.0.1:80", "0.0.0.0"), "127.0.0.1:80");
  EXPECT_EQ(Listening("127.0.0.1:80", "::"), "127.0.0.1:80");
  EXPECT_EQ(Listening("127.0.0.1:80", "10.0.0.1"), "inside");
  EXPECT_EQ(Listening("127.0.0.1:81", "127.0.0.1"), "inside");
  EXPECT_EQ(Listening("0.0.0.0:80", "0.0.0.0"), "0.0.0.0:80");
  EXPECT_EQ(Listening("0.0.0.0:80", "127.0.0.1"), "inside");
}

TEST(Firewall, BadRulesAreRefused) {
  for (const char* text : {"", "example.com", "https://example.com:443", "::1:80", "[::1]", ":80",
                           "a:0", "a:65536", "a:9-1", "10.0.0.0/33:1", "127.1:80", "0x7f000001:80",
                           "a..b:80", "*a.com:80", "1.2.3.256:80"}) {
    EXPECT_FALSE(NetworkRule::ParseConnect(text).ok()) << text;
  }
  EXPECT_FALSE(NetworkRule::ParseListen("example.com:80").ok());
}

TEST(Firewall, CoveringRules) {
  EXPECT_TRUE(Rule("10.0.0.0/8:*").Covers(Rule("10.1.0.0/16:80")));
  EXPECT_FALSE(Rule("10.1.0.0/16:*").Covers(Rule("10.0.0.0/8:80")));
  EXPECT_FALSE(Rule("10.0.0.0/8:80").Covers(Rule("10.0.0.0/8:80-81")));
  EXPECT_TRUE(Rule("*.a.com:*").Covers(Rule("*.b.a.com:1")));
  EXPECT_FALSE(Rule("*.a.com:*").Covers(Rule("*:1")));
  EXPECT_FALSE(Rule("*:*").Covers(Rule("127.0.0.1:1")));
  EXPECT_FALSE(Rule("*:*").Covers(Rule("localhost:1")));
  EXPECT_FALSE(Rule("public:*").Covers(Rule("8.0.0.0/6:1")));
}

}  // namespace
}  // namespace kvmsbx
