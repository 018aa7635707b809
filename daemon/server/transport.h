// The gRPC server. It is the only part of the daemon that sees gRPC.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/unique_fd.h"
#include "daemon/server/call.h"
#include "proto/rendezvous.h"

namespace kvmsbx {

class Transport {
 public:
  // One for each method of api.proto, by its name.
  using Handlers = std::map<std::string, std::function<absl::Status(ServerCall&)>>;

  // Also serves the standard health and reflection services. TCP is always mutual TLS.
  static absl::StatusOr<std::unique_ptr<Transport>> Start(
      Handlers handlers, const std::vector<std::string>& tcp_addresses, const TlsFiles& tls);

  virtual ~Transport() = default;

  // Serves a connection that was accepted on a Unix socket.
  virtual void Adopt(UniqueFd connection) = 0;

  // Goes up whenever a connection or call begins, and has no value while a call is under way.
  virtual std::optional<uint64_t> Activity() = 0;

  // Gives calls a moment to finish, then cancels them. The process must exit afterwards.
  virtual void Stop() = 0;
};

}  // namespace kvmsbx
