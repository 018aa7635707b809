// Makes the detached mounts that are all a monitor can reach of the host's files.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "daemon/supervisor/identity.h"

namespace kvmsbx {

// An O_PATH descriptor of `path`, which must have no link in it.
absl::StatusOr<UniqueFd> OpenWithoutLinks(const std::string& path);

class Mounter {
 public:
  struct Options {
    bool writable = false;
    // Under root, lets the monitor act as the owner of the grant's top. Otherwise it is "other".
    bool as_owner = false;
    // Paths inside the grant, starting with a slash, that are covered with something empty.
    std::vector<std::string> masks;
  };

  // Mounts the sandbox's scratch space, a tmpfs, in the supervisor's namespace.
  static absl::StatusOr<Mounter> Create(Identity& identity);

  absl::StatusOr<UniqueFd> Grant(const UniqueFd& source, const Options& options);

  // Each makes something in scratch space and returns the supervisor's path to it, for Grant.
  absl::StatusOr<std::string> NewDirectory(mode_t mode);
  absl::StatusOr<std::string> NewFile(absl::string_view content);
  absl::StatusOr<std::string> NewOverlay(const UniqueFd& lower);

  // Any thread may call these.
  static absl::Status LimitScratch(uint64_t bytes);
  static uint64_t ScratchBytes();

 private:
  explicit Mounter(Identity& identity) : identity_(identity) {}

  absl::Status MapOwner(const UniqueFd& tree, const struct stat& top, bool writable);
  std::string NewName();

  Identity& identity_;
  uint64_t names_ = 0;
};

// Where the host has a procfs mounted.
absl::StatusOr<std::vector<std::string>> ProcMounts();

}  // namespace kvmsbx
