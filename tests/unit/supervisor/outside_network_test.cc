// The supervisor's side of the network, asked what a sound monitor never would.
#include "daemon/supervisor/network/outside_network.h"

#include <gtest/gtest.h>

#include "daemon/supervisor/network/name_server.h"
#include "proto/network.pb.h"

namespace kvmsbx {
namespace {

using internal::NetworkRequest;
using namespace std::string_literals;

class OutsideNetworkTest : public testing::Test {
 protected:
  int ErrorOf(NetworkRequest::Call call, absl::Span<const int> fds) {
    NetworkRequest request;
    request.set_call(call);
    request.set_path("/socket");
    ToProto({LoopbackAddress(true), 0}, *request.mutable_endpoint());
    internal::NetworkReply reply;
    std::vector<UniqueFd> received;
    EXPECT_TRUE(ends_.first.Send(request, fds).ok());
    EXPECT_TRUE(ends_.first.Receive(reply, &received).ok());
    EXPECT_TRUE(received.empty());
    return reply.error();
  }

  std::pair<Channel, Channel> ends_ = *Channel::Pair();
  OutsideNetwork network_{std::move(ends_.second), std::make_shared<Firewall>(), {}};
};

TEST_F(OutsideNetworkTest, AimsNoSocketOfItsOwnNamespace) {
  const UniqueFd tcp = *HostSocket(AF_INET, SOCK_STREAM);
  const UniqueFd udp = *HostSocket(AF_INET, SOCK_DGRAM);
  const UniqueFd local = *HostSocket(AF_UNIX, SOCK_STREAM);
  for (const auto call :
       {NetworkRequest::BIND, NetworkRequest::LISTEN, NetworkRequest::DISCONNECT,
        NetworkRequest::CONNECT, NetworkRequest::EXPOSE, NetworkRequest::OPEN_RELAY}) {
    EXPECT_EQ(ErrorOf(call, {}), EBADF);
    for (const int fd : {tcp.get(), udp.get(), local.get(), STDERR_FILENO}) {
      EXPECT_EQ(ErrorOf(call, {fd, fd}), EPERM);
    }
  }
  EXPECT_EQ(LocalEndpoint(tcp.get()).port, 0);
  EXPECT_EQ(LocalEndpoint(udp.get()).port, 0);
}

TEST_F(OutsideNetworkTest, RefusesUnknownCallsAndPaths) {
  EXPECT_EQ(ErrorOf(static_cast<NetworkRequest::Call>(99), {}), EINVAL);
  EXPECT_EQ(ErrorOf(NetworkRequest::CONNECT_UNIX, {}), ECONNREFUSED);
}

// What the name server says under an empty policy, and the name that it reports.
std::pair<std::string, std::string> Ask(const std::string& query) {
  std::pair<std::string, std::string> outcome;
  AnswerQuery(
      query, std::make_shared<Gatekeeper>(std::make_shared<Firewall>(), false),
      [&](std::string_view name) { outcome.second = name; },
      [&](std::string_view answer) { outcome.first = answer; });
  return outcome;
}

std::string QueryFor(const std::string& name) {
  return "id\1\0\0\1\0\0\0\0\0\0"s + name + "\0\1\0\1"s;
}

TEST(NameServerTest, SaysThatAForbiddenNameIsUnknown) {
  const std::string query = QueryFor("\3Www\4test\0"s);
  EXPECT_EQ(Ask(query), std::pair("id\x81\x83" + query.substr(4), "www.test"s));
}

TEST(NameServerTest, ReportsNamesAsPrintableText) {
  EXPECT_EQ(Ask(QueryFor("\2a\n\0"s)).second, "a\\010");
}

TEST(NameServerTest, IgnoresMalformedQueries) {
  const std::string query = QueryFor("\4test\0"s);
  for (size_t size = 0; size < query.size(); ++size)
    EXPECT_EQ(Ask(query.substr(0, size)).first, "");
  EXPECT_EQ(Ask(QueryFor("\xc0\x0c")).first, "");  // A name that points to itself.
}

}  // namespace
}  // namespace kvmsbx
