// Whole host files and directories, for programs outside the confinement.
#pragma once

#include <absl/strings/str_cat.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/unique_fd.h"

namespace kvmsbx {

inline absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoStatus(path);
  std::string text;
  char buffer[16384];
  while (const ssize_t got = read(fd.get(), buffer, sizeof buffer)) {
    if (got < 0) return ErrnoStatus(path);
    text.append(buffer, got);
    if (text.size() > max_bytes) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, " is larger than ", max_bytes >> 20, " MiB"));
    }
  }
  return text;
}

// Waits if `fd` is non-blocking and full, unless `stop` becomes readable. On failure, sets errno.
inline bool WriteAll(int fd, absl::string_view data, int stop = -1) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written >= 0) {
      data.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd fds[] = {{fd, POLLOUT}, {stop, POLLIN}};
      if (poll(fds, 2, -1) > 0 && fds[1].revents != 0) return false;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// Sorted, without "." and "..". A relative `path` starts at the directory `at`.
inline absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path,
                                                              int at = AT_FDCWD) {
  UniqueFd fd(openat(at, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  DIR* directory = fd.valid() ? fdopendir(fd.get()) : nullptr;
  if (directory == nullptr) return ErrnoStatus(path);
  fd.Release();
  std::vector<std::string> names;
  while (const dirent* entry = readdir(directory)) {
    const absl::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(directory);
  std::sort(names.begin(), names.end());
  return names;
}

inline absl::Status SyncDirectory(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return fd.valid() && fsync(fd.get()) == 0 ? absl::OkStatus() : ErrnoStatus(path);
}

// Makes what is missing of the absolute `path`, durably and for this user alone.
inline absl::Status MakeDirectories(const std::string& path) {
  if (path.empty() || access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  const std::string parent = path.substr(0, path.rfind('/'));
  RETURN_IF_ERROR(MakeDirectories(parent));
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return ErrnoStatus(path);
  return SyncDirectory(parent + "/");
}

}  // namespace kvmsbx
