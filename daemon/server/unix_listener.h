// A Unix socket that only its owner, and perhaps one group, can connect to.
#pragma once

#include <optional>
#include <string>

#include "base/status.h"
#include "base/unique_fd.h"

namespace kvmsbx {

class UnixListener {
 public:
  UnixListener(std::string path, std::optional<gid_t> group)
      : path_(std::move(path)), group_(group) {}

  // Replaces a socket that nothing listens on, and nothing else. The umask must be 077.
  absl::Status Open();
  // Takes the name away. Connections that were made before can still be accepted.
  void Unlink() const;

  // Invalid if none is waiting.
  UniqueFd Accept() const;
  int fd() const { return socket_.get(); }

 private:
  std::string path_;
  std::optional<gid_t> group_;
  UniqueFd socket_;
};

}  // namespace kvmsbx
