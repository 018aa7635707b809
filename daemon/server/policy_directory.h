// Follows a directory of policy files, such as a mounted ConfigMap, and pushes each when it
// changes.
#pragma once

#include <map>
#include <string>

#include "daemon/server/audit_log.h"
#include "daemon/server/policies.h"

namespace kvmsbx {

class PolicyDirectory {
 public:
  PolicyDirectory(std::string path, Policies& policies, AuditLog& audit_log)
      : path_(std::move(path)), policies_(policies), audit_log_(audit_log) {}

  // Pushes what is there now, then goes on following on a thread of its own.
  absl::Status Start();

 private:
  absl::Status Watch();
  void AwaitChange();
  void Scan();
  absl::Status Push(const v1::Policy& policy);
  void RemoveAllBut(const std::set<std::string>& names);

  const std::string path_;
  Policies& policies_;
  AuditLog& audit_log_;
  const Caller caller_ = Caller::Trusted("policy-dir");
  UniqueFd inotify_;
  int parent_watch_ = -1;
  // By name, serialized. A push through the API stands until the file itself changes.
  std::map<std::string, std::string> pushed_;
};

}  // namespace kvmsbx
