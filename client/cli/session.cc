#include "client/cli/session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace kvmsbx {
namespace {

std::string OrVariable(std::string given, const char* variable) {
  const char* value = getenv(variable);
  return given.empty() && value != nullptr ? value : std::move(given);
}

}  // namespace

Session::Session(const std::vector<std::string>& addresses, std::string tls_directory)
    : tls_directory_(OrVariable(std::move(tls_directory), "KVMSBX_TLS")) {
  const std::string list = OrVariable(absl::StrJoin(addresses, ","), "KVMSBX_ADDRESS");
  for (const absl::string_view address : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    addresses_.emplace_back(absl::StripAsciiWhitespace(address));
  }
}

absl::StatusOr<Connection> Session::Connect() const {
  if (addresses_.size() > 1) {
    return absl::InvalidArgumentError("only `policy push` takes several addresses");
  }
  return addresses_.empty() ? Connection::ToOwnDaemon() : ConnectTo(addresses_[0]);
}

absl::StatusOr<Connection> Session::ConnectTo(const std::string& address) const {
  return Connection::To(address, tls_directory_);
}

}  // namespace kvmsbx
