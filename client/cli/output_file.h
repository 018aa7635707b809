// A file that is written when a run has ended. It is opened before, so that a wrong path fails at
// once and the program cannot swap it for a link, but emptied only then.
#pragma once

#include "base/files.h"

namespace kvmsbx {

inline bool SameFile(int a, int b) {
  struct stat first, second;
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

class OutputFile {
 public:
  // With an empty path, writing does nothing.
  static absl::StatusOr<OutputFile> Open(const std::string& path) {
    if (path.empty()) return OutputFile();
    OutputFile file;
    file.path_ = path;
    file.fd_.Reset(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (!file.fd_.valid()) return ErrnoStatus(path);
    return file;
  }

  absl::Status Write(absl::string_view text) const {
    if (!fd_.valid()) return absl::OkStatus();
    // As /dev/stdout, it follows the program's output.
    for (const int own : {STDOUT_FILENO, STDERR_FILENO}) {
      if (!SameFile(fd_.get(), own)) continue;
      return WriteAll(own, text) ? absl::OkStatus() : ErrnoStatus(path_);
    }
    // A pipe or a terminal cannot be emptied, and need not be.
    const bool emptied = ftruncate(fd_.get(), 0) == 0 || errno == EINVAL;
    return emptied && WriteAll(fd_.get(), text) ? absl::OkStatus() : ErrnoStatus(path_);
  }

 private:
  std::string path_;
  UniqueFd fd_;
};

}  // namespace kvmsbx
