#include "proto/channel.h"

#include <gtest/gtest.h>

#include <thread>

#include "proto/internal.pb.h"

namespace kvmsbx {
namespace {

TEST(Channel, CarriesLargeMessagesAndManyDescriptors) {
  const auto ends = Channel::Pair().value();
  internal::Output sent;
  sent.set_data(std::string(3 << 20, 'x'));
  for (const size_t count : {0, 1, 253, 254, 600}) {
    std::thread sender(
        [&] { EXPECT_TRUE(ends.first.Send(sent, std::vector<int>(count, STDERR_FILENO)).ok()); });
    internal::Output got;
    std::vector<UniqueFd> fds;
    EXPECT_TRUE(ends.second.Receive(got, &fds).ok());
    sender.join();
    EXPECT_EQ(got.data(), sent.data());
    EXPECT_EQ(fds.size(), count);
  }
}

TEST(Channel, RefusesAnOversizedFrameAndReportsTheEnd) {
  const auto ends = Channel::Pair().value();
  ASSERT_EQ(write(ends.first.fd(), "\xff\xff\xff\xff\0\0\0\0", 8), 8);
  internal::Output got;
  EXPECT_TRUE(absl::IsDataLoss(ends.second.Receive(got)));
  ends.first.Shutdown();
  EXPECT_TRUE(absl::IsUnavailable(ends.second.Receive(got)));
}

}  // namespace
}  // namespace kvmsbx
