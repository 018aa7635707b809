// What a monitor that has been taken over could send in answer to a download.
#include "client/tree_writer.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.h"

namespace kvmsbx {
namespace {

v1::FileChunk Entry(const std::string& path, mode_t mode, const std::string& content = "") {
  v1::FileChunk chunk;
  chunk.mutable_entry()->set_path(path);
  chunk.mutable_entry()->set_mode(mode);
  S_ISLNK(mode) ? chunk.mutable_entry()->set_link_target(content) : chunk.set_data(content);
  return chunk;
}

v1::FileChunk Folder(const std::string& path) { return Entry(path, S_IFDIR | 0755); }
v1::FileChunk File(const std::string& path) { return Entry(path, S_IFREG | 0644, "hostile"); }
v1::FileChunk Link(const std::string& path, const std::string& to) {
  return Entry(path, S_IFLNK | 0777, to);
}

class TreeWriterTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(top_.data()), nullptr);
    const UniqueFd canary(creat((top_ + "/canary").c_str(), 0600));
    ASSERT_TRUE(WriteAll(canary.get(), "untouched"));
  }

  void TearDown() override {
    EXPECT_EQ(ReadFile(top_ + "/canary", 100).value_or(""), "untouched");
    std::filesystem::remove_all(top_ + "/out");
    EXPECT_EQ(*ListDirectory(top_), std::vector<std::string>{"canary"});
    std::filesystem::remove_all(top_);
  }

  absl::Status Write(const std::vector<v1::FileChunk>& chunks, bool unsafe_links = false) {
    std::filesystem::remove_all(top_ + "/out");
    TreeWriter writer(top_ + "/out", "name", {.unsafe_links = unsafe_links});
    for (const v1::FileChunk& chunk : chunks) RETURN_IF_ERROR(writer.Write(chunk));
    return writer.Finish();
  }

  bool IsLink(const std::string& path) {
    return std::filesystem::is_symlink(top_ + "/out/" + path);
  }

  std::string top_ = testing::TempDir() + "tree-writer-XXXXXX";
};

TEST_F(TreeWriterTest, RefusesPathsOutsideTheTree) {
  for (const std::string& path : std::vector<std::string>{
           "../canary", top_ + "/canary", "a/../../canary", "..", ".", "", "a//b", {"a\0b", 3}}) {
    EXPECT_FALSE(Write({Folder(""), Folder("a"), File(path)}).ok()) << path;
  }
  EXPECT_FALSE(Write({File("../canary")}).ok());
  EXPECT_FALSE(Write({File(""), File("canary")}).ok());
}

TEST_F(TreeWriterTest, NeverWritesThroughALink) {
  EXPECT_FALSE(Write({Folder(""), Link("up", ".."), File("up/canary")}, true).ok());
  EXPECT_FALSE(Write({Folder(""), Link("up", ".."), Folder("up")}, true).ok());
  EXPECT_FALSE(Write({Link("", "."), File("canary")}, true).ok());
  EXPECT_TRUE(Write({Folder(""), Link("f", "../canary"), File("f")}, true).ok());
  EXPECT_FALSE(IsLink("f"));
}

TEST_F(TreeWriterTest, KeepsOnlyLinksThatStayInside) {
  ASSERT_TRUE(Write({Folder(""), Folder("d"), Link("d/top", ".."), Link("d/over", "../.."),
                     Link("chain", "d/top/.."), Link("absolute", top_), Link("plain", "./d/top")})
                  .ok());
  EXPECT_TRUE(IsLink("d/top") && IsLink("plain"));
  EXPECT_FALSE(IsLink("d/over") || IsLink("chain") || IsLink("absolute"));
  EXPECT_FALSE(Write({Link("", "canary")}).ok());
}

TEST_F(TreeWriterTest, RefusesSpecialFilesStrayDataAndSilence) {
  EXPECT_FALSE(Write({Entry("", S_IFCHR | 0666)}).ok());
  EXPECT_FALSE(Write({Entry("", S_IFDIR | 0755, "data")}).ok());
  EXPECT_FALSE(Write({}).ok());
}

}  // namespace
}  // namespace kvmsbx
