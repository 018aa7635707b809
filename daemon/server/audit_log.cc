#include "daemon/server/audit_log.h"

#include <absl/time/clock.h>

#include "base/files.h"
#include "daemon/server/log.h"
#include "proto/json.h"

namespace kvmsbx {

void AuditLog::Append(internal::AuditRecord record, const absl::Status& result) {
  // A refused caller chose these, and must not be able to flush the log with a few calls.
  constexpr size_t kMaxText = 500;
  record.set_sandbox(record.sandbox().substr(0, kMaxText));
  record.set_policy(record.policy().substr(0, kMaxText));
  if (!result.ok()) record.clear_rules();
  record.set_version(1);
  record.set_time(absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), absl::UTCTimeZone()));
  record.set_result(result.ok() ? "ok" : result.ToString().substr(0, kMaxText));
  const std::string line = ToJson(record, false);
  if (const absl::Status status = Write(line + "\n"); !status.ok()) {
    LogWarning(absl::StrCat(status.message(), "; not audited: ", line));
  }
}

// The file is opened each time, so it may be moved away at any moment.
absl::Status AuditLog::Write(const std::string& line) {
  const absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(MakeDirectories(directory_));
  const std::string path = directory_ + "/audit.log";
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  if (!fd.valid() || !WriteAll(fd.get(), line)) return ErrnoStatus(path);
  if (lseek(fd.get(), 0, SEEK_CUR) >= kMaxBytes) rename(path.c_str(), (path + ".1").c_str());
  return absl::OkStatus();
}

}  // namespace kvmsbx
