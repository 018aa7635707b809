// Extended attributes. Only "user." ones pass: the others hold the host's ids and privileges.
#pragma once

#include <span>
#include <string>

#include "base/result.h"
#include "daemon/linux/fs/location.h"

namespace kvmsbx {

class Task;

Result<std::string> GetXattr(Task& task, const Location& location, const std::string& name);
Result<> SetXattr(Task& task, const Location& location, const std::string& name,
                  std::span<const char> value, int flags);
Result<> RemoveXattr(Task& task, const Location& location, const std::string& name);
// Each name ends in a NUL.
Result<std::string> ListXattrs(const Location& location);

}  // namespace kvmsbx
