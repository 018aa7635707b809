// Writes FileChunks from a sandbox to the caller's disk, trusting none of them.
//
// Nothing is written outside the destination or through a symbolic link. No special file, setuid
// bit or link that leads out of the tree is made. A file replaces another only once it is whole.
#pragma once

#include "base/unique_fd.h"
#include "client/tree_reader.h"

namespace kvmsbx {

class TreeWriter {
 public:
  struct Options {
    // Each entry counts for a disk block besides its data.
    uint64_t max_bytes = uint64_t{16} << 30;
    bool unsafe_links = false;
    SkipListener skipped = [](const std::string&, const char*) {};
  };

  // If `destination` is a directory, the tree goes inside it as `name`, which may be ".".
  TreeWriter(const std::string& destination, const std::string& name, Options options);
  ~TreeWriter();

  absl::Status Write(const v1::FileChunk& chunk);
  // After the last chunk.
  absl::Status Finish();

 private:
  absl::Status Begin(const v1::FileChunk::Entry& entry);
  absl::Status Locate(const std::string& path);
  absl::Status MakeDirectory();
  absl::Status MakeLink();
  absl::Status MakeFile();
  absl::Status FinishFile();
  std::string Shown() const;
  absl::Status Failure() const;

  const Options options_;
  uint64_t bytes_ = 0;
  std::string top_;
  bool top_named_by_caller_ = true;
  bool begun_ = false;
  UniqueFd root_;  // If the top is a directory.

  // The entry in hand is `name_` in `parent_`.
  v1::FileChunk::Entry entry_;
  UniqueFd parent_;
  std::string name_;
  UniqueFd file_;
  std::string draft_;  // Its name until it is whole.
};

}  // namespace kvmsbx
