// Who a caller is and what it may do. docs/api.md describes the clients file.
#pragma once

#include <absl/synchronization/mutex.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "daemon/server/call.h"

namespace kvmsbx {

namespace v1 {
class Policy;
}

using Rights = unsigned;
inline constexpr Rights kObserve = 1;
inline constexpr Rights kUpdate = 2;
inline constexpr Rights kRun = 4;
inline constexpr Rights kAnyRight = kObserve | kUpdate | kRun;

struct Caller {
  // One who may do anything.
  static Caller Trusted(std::string name);

  absl::Status CheckRights(Rights any_of) const;
  absl::Status CheckSandbox(const std::string& sandbox) const;
  absl::Status CheckPolicy(const std::string& policy) const;
  // Whether `policy` is valid and within the ceiling.
  absl::Status CheckGrant(const v1::Policy& policy) const;

  // "uid:1000", "cert:ci".
  std::string name;
  // Starts the names that are made up for its sandboxes.
  std::string prefix = "sbx";
  Rights rights = 0;
  // Shell patterns of the names that it may touch.
  std::vector<std::string> sandboxes;
  std::vector<std::string> policies;
  // Null for none.
  std::shared_ptr<const v1::Policy> ceiling;
};

class Access {
 public:
  // Replaces the known certificates. After an error, they are as before.
  absl::Status Load(const std::string& clients_file);

  // A certificate that is not listed has no rights.
  Caller Identify(const Peer& peer) const;

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, Caller> clients_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
