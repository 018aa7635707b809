// What every handler is given.
#pragma once

#include "daemon/server/access.h"
#include "daemon/server/audit_log.h"
#include "daemon/server/call.h"

namespace kvmsbx {

struct Context {
  // Writes `record` to the audit log if it is due there. The router does so when the handler
  // returns; a handler that goes on for long does so when it has acted.
  void Audit(const absl::Status& result) {
    if (std::exchange(audited, true)) return;
    if (always_audit || absl::IsPermissionDenied(result)) audit_log.Append(record, result);
  }

  ServerCall& call;
  const Caller caller;
  AuditLog& audit_log;
  // The handler fills in what the call is about.
  internal::AuditRecord record;
  bool always_audit = false;
  bool audited = false;
};

}  // namespace kvmsbx
