#include "base/result.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <memory>

#include "base/unique_fd.h"

namespace kvmsbx {
namespace {

Result<int> Unbox(Result<std::unique_ptr<int>> box) { return *TRY(std::move(box)); }

TEST(ResultTest, TryYieldsAMoveOnlyValue) { EXPECT_EQ(*Unbox(std::make_unique<int>(7)), 7); }

TEST(ResultTest, TryReturnsTheError) { EXPECT_TRUE(Unbox(Errno{EBADF}).Is(EBADF)); }

TEST(UniqueFdTest, KeepsTheErrnoOfAFailedCall) {
  EXPECT_TRUE(HostFd(open("/dev/null/x", O_RDONLY)).Is(ENOTDIR));
}

TEST(UniqueFdTest, OnlyTheLastOwnerCloses) {
  const int number = open("/dev/null", O_RDONLY);
  {
    UniqueFd last;
    { last = UniqueFd(number); }
    EXPECT_NE(fcntl(number, F_GETFD), -1);
  }
  EXPECT_EQ(fcntl(number, F_GETFD), -1);
}

TEST(ResultTest, HoldsAnEmptyOptional) {
  const Result<std::optional<int>> nothing = std::nullopt;
  EXPECT_EQ(nothing.value_or(7), std::nullopt);
}

}  // namespace
}  // namespace kvmsbx
