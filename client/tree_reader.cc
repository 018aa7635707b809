#include "client/tree_reader.h"

#include "base/files.h"
#include "proto/rendezvous.h"

namespace kvmsbx {
namespace {

struct TreeReader {
  // `name` is in the directory `at`, and `relative` is its path from the top.
  absl::Status Read(int at, const std::string& name, const std::string& relative) const {
    const bool top = relative.empty();
    const std::string shown = top ? root : absl::StrCat(root, "/", relative);
    struct stat status;
    if (fstatat(at, name.c_str(), &status, top ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
      return ErrnoStatus(shown);
    }
    if (top && !S_ISDIR(status.st_mode)) status.st_mode = S_IFREG | (status.st_mode & ACCESSPERMS);
    v1::FileChunk chunk;
    v1::FileChunk::Entry& entry = *chunk.mutable_entry();
    entry.set_path(relative);
    entry.set_mode(status.st_mode & (S_IFMT | ACCESSPERMS));
    entry.set_mtime_seconds(status.st_mtime);

    if (S_ISLNK(status.st_mode)) {
      char target[PATH_MAX];
      const ssize_t size = readlinkat(at, name.c_str(), target, sizeof target);
      if (size < 0) return ErrnoStatus(shown);
      entry.set_link_target(target, size);
      return sink(chunk);
    }
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
      skipped(shown, "it is not a file, directory or link");
      return absl::OkStatus();
    }
    const UniqueFd fd(
        openat(at, name.c_str(), O_RDONLY | O_CLOEXEC | (top ? 0 : O_NOFOLLOW | O_NONBLOCK)));
    if (!fd.valid()) return ErrnoStatus(shown);
    if (S_ISREG(status.st_mode)) return ReadData(fd.get(), status.st_size, shown, chunk);
    RETURN_IF_ERROR(sink(chunk));
    for (const std::string& child : TRY_STATUS(ListDirectory(".", fd.get()))) {
      RETURN_IF_ERROR(Read(fd.get(), child, top ? child : absl::StrCat(relative, "/", child)));
    }
    return absl::OkStatus();
  }

  // The first piece goes with the entry.
  absl::Status ReadData(int fd, size_t size, const std::string& shown, v1::FileChunk& chunk) const {
    const size_t piece = std::clamp<size_t>(size, 16 << 10, kChunkBytes);
    for (;; chunk.clear_entry()) {
      std::string& data = *chunk.mutable_data();
      data.resize(piece);
      const ssize_t got = read(fd, data.data(), data.size());
      if (got < 0) return ErrnoStatus(shown);
      data.resize(got);
      if (got > 0 || chunk.has_entry()) RETURN_IF_ERROR(sink(chunk));
      if (got == 0) return absl::OkStatus();
    }
  }

  const std::string& root;
  const ChunkSink& sink;
  const SkipListener& skipped;
};

}  // namespace

absl::Status ReadTree(const std::string& path, const ChunkSink& sink, const SkipListener& skipped) {
  return TreeReader{path, sink, skipped}.Read(AT_FDCWD, path, "");
}

}  // namespace kvmsbx
