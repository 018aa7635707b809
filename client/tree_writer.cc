#include "client/tree_writer.h"

#include <absl/algorithm/container.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/files.h"
#include "policy/mistake.h"
#include "policy/units.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kEntryBytes = 4096;
constexpr int kDirectoryFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;

absl::Status Malformed(absl::string_view what) {
  return absl::DataLossError(absl::StrCat("the sandbox sent ", what));
}

bool IsPlainPath(const std::string& path) {
  if (path.size() >= PATH_MAX || absl::StrContains(path, '\0')) return false;
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return true;
}

// ".." may only come first: after a name, which could be another link, it could lead anywhere.
bool StaysInside(const std::string& path, const std::string& target) {
  if (path.empty() || absl::StartsWith(target, "/")) return false;
  ptrdiff_t depth = absl::c_count(path, '/');
  for (const absl::string_view part : absl::StrSplit(target, '/', absl::SkipEmpty())) {
    if (part == ".." && --depth < 0) return false;
    if (part != ".." && part != ".") depth = 0;
  }
  return true;
}

std::string DraftName() { return absl::StrCat(".kvmsbx-", absl::Hex(arc4random())); }

}  // namespace

TreeWriter::TreeWriter(const std::string& destination, const std::string& name, Options options)
    : options_(std::move(options)), top_(destination) {
  if (struct stat status; stat(destination.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    absl::StrAppend(&top_, destination.ends_with('/') ? "" : "/", name);
    top_named_by_caller_ = false;
  }
}

TreeWriter::~TreeWriter() {
  if (!draft_.empty()) unlinkat(parent_.get(), draft_.c_str(), 0);
}

std::string TreeWriter::Shown() const {
  return Printable(entry_.path().empty() ? top_ : absl::StrCat(top_, "/", entry_.path()));
}

absl::Status TreeWriter::Failure() const {
  const int error = errno;
  return absl::ErrnoToStatus(error, Shown());
}

absl::Status TreeWriter::Write(const v1::FileChunk& chunk) {
  bytes_ += chunk.data().size() + (chunk.has_entry() ? kEntryBytes : 0);
  if (bytes_ > options_.max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the copy is larger than ", FormatSize(options_.max_bytes), "; --max-size allows more"));
  }
  if (chunk.has_entry()) RETURN_IF_ERROR(Begin(chunk.entry()));
  if (chunk.data().empty()) return absl::OkStatus();
  if (!file_.valid()) return Malformed("data that belongs to no file");
  return WriteAll(file_.get(), chunk.data()) ? absl::OkStatus() : Failure();
}

absl::Status TreeWriter::Finish() { return begun_ ? FinishFile() : Malformed("nothing"); }

absl::Status TreeWriter::Begin(const v1::FileChunk::Entry& entry) {
  RETURN_IF_ERROR(FinishFile());
  const bool in_place = begun_ ? root_.valid() && IsPlainPath(entry.path()) : entry.path().empty();
  if (!in_place) {
    return Malformed(Mistake(entry.path(), "as a path, which is not in the tree").message());
  }
  begun_ = true;
  entry_ = entry;
  RETURN_IF_ERROR(Locate(entry.path()));
  if (S_ISDIR(entry.mode())) return MakeDirectory();
  if (entry.path().empty() && top_.ends_with('/')) return absl::ErrnoToStatus(ENOTDIR, Shown());
  if (S_ISLNK(entry.mode())) return MakeLink();
  if (S_ISREG(entry.mode())) return MakeFile();
  return Malformed("a special file");
}

absl::Status TreeWriter::Locate(const std::string& path) {
  const std::string full = path.empty() ? top_.substr(0, top_.find_last_not_of('/') + 1) : path;
  const size_t slash = full.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : full.substr(0, slash + 1);
  name_ = full.substr(slash + 1);
  open_how how{.flags = kDirectoryFlags};
  if (!path.empty()) how.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
  const int from = path.empty() ? AT_FDCWD : root_.get();
  parent_.Reset(static_cast<int>(syscall(SYS_openat2, from, folder.c_str(), &how, sizeof how)));
  return parent_.valid() ? absl::OkStatus() : Failure();
}

absl::Status TreeWriter::MakeDirectory() {
  // The owner can always enter it and clear it out.
  const mode_t mode = (entry_.mode() & ACCESSPERMS) | S_IRWXU;
  if (mkdirat(parent_.get(), name_.c_str(), mode) != 0 && errno != EEXIST) return Failure();
  UniqueFd made(openat(parent_.get(), name_.c_str(), kDirectoryFlags | O_NOFOLLOW));
  if (!made.valid()) return Failure();
  if (entry_.path().empty()) root_ = std::move(made);
  return absl::OkStatus();
}

absl::Status TreeWriter::MakeLink() {
  const std::string& target = entry_.link_target();
  if (absl::StrContains(target, '\0')) return Malformed("a link with a NUL byte");
  const bool top = entry_.path().empty();
  if (!options_.unsafe_links && !StaysInside(entry_.path(), target)) {
    constexpr char kReason[] = "it is a link that leads out of the copy; --unsafe-links keeps it";
    if (top) return absl::FailedPreconditionError(absl::StrCat(Shown(), ": ", kReason));
    options_.skipped(Shown(), kReason);
    return absl::OkStatus();
  }
  if (!top) unlinkat(parent_.get(), name_.c_str(), 0);
  return symlinkat(target.c_str(), parent_.get(), name_.c_str()) == 0 ? absl::OkStatus()
                                                                      : Failure();
}

absl::Status TreeWriter::MakeFile() {
  struct stat status;
  if (entry_.path().empty() && top_named_by_caller_ && lstat(top_.c_str(), &status) == 0 &&
      !S_ISREG(status.st_mode)) {
    file_.Reset(open(top_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));  // Such as /dev/stdout.
  } else {
    std::string draft = DraftName();
    file_.Reset(openat(parent_.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       entry_.mode() & ACCESSPERMS));
    if (file_.valid()) draft_ = std::move(draft);
  }
  return file_.valid() ? absl::OkStatus() : Failure();
}

absl::Status TreeWriter::FinishFile() {
  const UniqueFd file = std::move(file_);
  if (draft_.empty()) return absl::OkStatus();
  const timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = entry_.mtime_seconds()}};
  futimens(file.get(), times);
  if (renameat(parent_.get(), draft_.c_str(), parent_.get(), name_.c_str()) != 0) return Failure();
  draft_.clear();
  return absl::OkStatus();
}

}  // namespace kvmsbx
