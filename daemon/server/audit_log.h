// Who changed what: a line of JSON for each record, in audit.log.
#pragma once

#include <absl/status/status.h>
#include <absl/synchronization/mutex.h>

#include <string>

#include "proto/records.pb.h"

namespace kvmsbx {

class AuditLog {
 public:
  // At this size the file becomes audit.log.1, in place of the one before.
  static constexpr off_t kMaxBytes = 64 << 20;

  explicit AuditLog(std::string directory) : directory_(std::move(directory)) {}

  // A record that cannot be written goes to the daemon's log.
  void Append(internal::AuditRecord record, const absl::Status& result);

 private:
  absl::Status Write(const std::string& line);

  const std::string directory_;
  absl::Mutex mutex_;
};

}  // namespace kvmsbx
