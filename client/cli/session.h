// The daemon, or daemons, that a command is to talk to.
#pragma once

#include <string>
#include <vector>

#include "client/connection.h"

namespace kvmsbx {

class Session {
 public:
  // What is not given comes from the environment. One address may be a list with commas.
  Session(const std::vector<std::string>& addresses, std::string tls_directory);

  // Empty for the user's own daemon.
  const std::vector<std::string>& addresses() const { return addresses_; }

  // Fails if several were named.
  absl::StatusOr<Connection> Connect() const;
  absl::StatusOr<Connection> ConnectTo(const std::string& address) const;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(api::Method<Request, Response> method,
                                const std::type_identity_t<Request>& request) const {
    return TRY_STATUS(Connect()).Call(method, request);
  }

 private:
  std::vector<std::string> addresses_;
  std::string tls_directory_;
};

}  // namespace kvmsbx
