#include "proto/rendezvous.h"

#include <absl/strings/strip.h>
#include <absl/synchronization/mutex.h>
#include <malloc.h>

#include "base/files.h"

namespace kvmsbx {
namespace {

bool IsOwnDirectory(const char* path, struct stat& status) {
  return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

}  // namespace

void TuneProcessForStreaming() {
  // Otherwise every chunk is mapped, faulted in and unmapped anew.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  mallopt(M_ARENA_MAX, 2);
  // Debian builds abseil with this debugging aid on.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

absl::StatusOr<std::string> UserRuntimeDirectory() {
  struct stat status;
  // After su or sudo, the variable may still name another user's directory.
  const char* base = getenv("XDG_RUNTIME_DIR");
  const std::string path = base != nullptr && base[0] == '/' && IsOwnDirectory(base, status)
                               ? absl::StrCat(base, "/kvmsbx")
                               : absl::StrCat("/tmp/kvmsbx-", geteuid());
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return ErrnoStatus(path);
  if (!IsOwnDirectory(path.c_str(), status) || (status.st_mode & 077) != 0) {
    return absl::PermissionDeniedError(absl::StrCat(
        path, " is not a directory of yours alone; remove it, or set XDG_RUNTIME_DIR to one"));
  }
  return path;
}

std::optional<std::string> UnixSocketPath(absl::string_view address) {
  if (absl::ConsumePrefix(&address, "unix://") || absl::ConsumePrefix(&address, "unix:") ||
      absl::StartsWith(address, "/")) {
    return std::string(address);
  }
  return std::nullopt;
}

absl::StatusOr<TlsFiles> TlsFiles::Read(const std::string& directory) {
  constexpr size_t kMaxBytes = 1 << 20;
  TlsFiles files;
  for (const auto& [name, text] : {std::pair("/ca.crt", &files.authority),
                                   {"/tls.crt", &files.certificate},
                                   {"/tls.key", &files.key}}) {
    *text = TRY_STATUS(ReadFile(directory + name, kMaxBytes));
    // With an empty authority, gRPC would trust the system's public ones.
    if (!absl::StrContains(*text, "-----BEGIN ")) {
      return absl::InvalidArgumentError(absl::StrCat(directory, name, " is not a PEM file"));
    }
  }
  return files;
}

}  // namespace kvmsbx
