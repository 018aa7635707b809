// What kvmsbxd and its clients agree on before a call is made: addresses, certificates, tuning.
#pragma once

#include <absl/strings/string_view.h>

#include <optional>
#include <string>
#include <utility>

#include "base/status.h"

namespace kvmsbx {

// Files in the user's runtime directory.
inline constexpr char kSocketName[] = "socket";

// How kvmsbxd exits when another one has its runtime directory.
inline constexpr int kExitDaemonExists = 75;

// The most that one message of stdio or file data holds.
inline constexpr size_t kChunkBytes = 256 << 10;

// gRPC channel arguments for both ends. A fixed window bounds what a stalled stream holds.
inline constexpr std::pair<const char*, int> kChannelArguments[] = {
    {"grpc.http2.bdp_probe", 0},
    {"grpc.http2.lookahead_bytes", 2 << 20},
    {"grpc.http2.max_frame_size", 1 << 20},
    {"grpc.max_receive_message_length", 12 << 20},
    {"grpc.max_metadata_size", 64 << 10},
};

// Keeps the C library and abseil from slowing streams down. Call it first thing in main.
void TuneProcessForStreaming();

// $XDG_RUNTIME_DIR/kvmsbx, else /tmp/kvmsbx-UID. It is made if need be, and refused unless it is
// this user's alone.
absl::StatusOr<std::string> UserRuntimeDirectory();

// The path in "unix:PATH", "unix://PATH" or "/PATH". Anything else is HOST:PORT.
std::optional<std::string> UnixSocketPath(absl::string_view address);

// The PEM files ca.crt, tls.crt and tls.key of one directory.
struct TlsFiles {
  static absl::StatusOr<TlsFiles> Read(const std::string& directory);

  std::string authority;
  std::string certificate;
  std::string key;
};

}  // namespace kvmsbx
