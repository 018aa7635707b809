#include "daemon/supervisor/view_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

namespace kvmsbx {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class ViewPlan : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::canonical(testing::TempDir()) / "view-XXXXXX";
    top_ = mkdtemp(pattern.data());
    fs::create_directories(top_ + "/app/real");
    fs::create_directories(top_ + "/other");
    fs::create_symlink("real", top_ + "/app/link");
    fs::create_symlink("../other", top_ + "/app/out");
  }
  void TearDown() override { fs::remove_all(top_); }

  void Add(const std::string& path, FileAccess access, const std::string& source = "") {
    rules_[path] = {path, access, source.empty() ? "" : top_ + source};
  }
  absl::StatusOr<FileRules::Map> Plan(const PathSet& written = {}) {
    return PlanView(defaults_, rules_, {written}, nullptr);
  }

  std::string top_;
  FileRules::Map defaults_;
  FileRules::Map rules_;
};

TEST_F(ViewPlan, ARuleOnALinkHoldsForItsTarget) {
  Add("/a", FileAccess::kRead, "/app");
  Add("/a/link/key", FileAccess::kNone);
  const FileRules::Map view = Plan().value();
  EXPECT_EQ(view.at("/a/real/key").access, FileAccess::kNone);
  EXPECT_THAT(PlanMasks(view)["/a"], ElementsAre("/real/key"));
}

TEST_F(ViewPlan, WhatIsHiddenIsHiddenUnderEveryName) {
  Add("/a", FileAccess::kRead, "/app");
  Add("/b", FileAccess::kRead, "/");
  Add("/a/real", FileAccess::kNone);
  EXPECT_EQ(Plan()->at("/b/app/real").access, FileAccess::kNone);
}

TEST_F(ViewPlan, HidingTakesDefaultsAlong) {
  defaults_["/etc/passwd"] = {.path = "/etc/passwd", .content = "", .is_default = true};
  Add("/etc", FileAccess::kNone);
  EXPECT_FALSE(Plan()->contains("/etc/passwd"));
}

TEST_F(ViewPlan, ReadOnlyPartsOfAWritableGrantAreMasked) {
  Add("/a", FileAccess::kWrite, "/app");
  Add("/a/real", FileAccess::kRead, "/app/real");
  EXPECT_THAT(PlanMasks(*Plan())["/a"], ElementsAre("/real"));
}

TEST_F(ViewPlan, ASourceMayNotLeaveAWritableGrantByALink) {
  Add("/x", FileAccess::kRead, "/app/out");
  EXPECT_EQ(Plan()->at("/x").source, top_ + "/other");
  EXPECT_FALSE(Plan({top_ + "/app"}).ok());
  Add("/a", FileAccess::kWrite, "/app");
  EXPECT_FALSE(Plan().ok());
  Add("/x", FileAccess::kRead, "/app/link");
  EXPECT_TRUE(Plan().ok());
}

TEST_F(ViewPlan, ALinkDoesNotLeadPastACeiling) {
  Add("/x", FileAccess::kRead, "/app");
  const FileRules ceiling(rules_);
  Add("/x", FileAccess::kRead, "/app/link");
  EXPECT_TRUE(PlanView({}, rules_, {}, &ceiling).ok());
  Add("/x", FileAccess::kRead, "/app/out");
  EXPECT_TRUE(absl::IsPermissionDenied(PlanView({}, rules_, {}, &ceiling).status()));
}

TEST_F(ViewPlan, ALinkThatARuleCrossesCannotBeChanged) {
  Add("/a", FileAccess::kWrite, "/app");
  Add("/a/link/key", FileAccess::kNone);
  EXPECT_EQ(Plan()->at("/a/link").link, "real");
}

TEST_F(ViewPlan, APinnedSourceIsNotResolvedAgain) {
  Add("/x", FileAccess::kRead, "/app/out");
  const ViewHistory history{.pinned = {{top_ + "/app/out", top_ + "/app/out"}}};
  EXPECT_EQ(PlanView({}, rules_, history, nullptr)->at("/x").source, top_ + "/app/out");
}

TEST_F(ViewPlan, APlantedLinkDoesNotWidenACeiling) {
  Add("/a", FileAccess::kWrite, "/app");
  Add("/cache", FileAccess::kRead, "/app/out");
  const FileRules ceiling(std::exchange(rules_, {}));
  Add("/x", FileAccess::kRead, "/other");
  EXPECT_FALSE(PlanView({}, rules_, {}, &ceiling).ok());
}

TEST_F(ViewPlan, ACeilingHidesWhatItsLinksLeadTo) {
  Add("/a", FileAccess::kRead, "/app");
  Add("/a/link", FileAccess::kNone);
  const FileRules ceiling(std::exchange(rules_, {}));
  Add("/x", FileAccess::kRead, "/app/real");
  EXPECT_TRUE(absl::IsPermissionDenied(PlanView({}, rules_, {}, &ceiling).status()));
}

TEST_F(ViewPlan, OnlyWhatACeilingNamesMayBeASocket) {
  Add("/a", FileAccess::kRead, "/app");
  const FileRules ceiling(rules_);
  Add("/s", FileAccess::kRead, "/app/socket");
  const FileRules::Map view = PlanView({}, rules_, {}, &ceiling).value();
  EXPECT_FALSE(view.at("/a").plain_only);
  EXPECT_TRUE(view.at("/s").plain_only);
}

}  // namespace
}  // namespace kvmsbx
