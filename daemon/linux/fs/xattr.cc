#include "daemon/linux/fs/xattr.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "daemon/linux/fs/attributes.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr std::string_view kUserPrefix = "user.";

// Gives the host's path for the object.
Result<std::string> Authorize(Task& task, const Location& location, std::string_view name,
                              int mask) {
  const bool changes = mask == W_OK;
  if (changes) TRY(CheckChangeable(task, location));
  if (!location.fd) return Errno{EOPNOTSUPP};
  if (!name.starts_with(kUserPrefix)) {
    const bool known = name.starts_with("trusted.") || name.starts_with("security.") ||
                       name.starts_with("system.posix_acl_");
    return Errno{known && !changes ? ENODATA : EOPNOTSUPP};
  }
  const Inode inode = TRY(Inspect(task, location));
  if (inode.type() != S_IFREG && inode.type() != S_IFDIR) return Errno{changes ? EPERM : ENODATA};
  if (changes && inode.type() == S_IFDIR && (inode.status.st_mode & S_ISVTX) != 0 &&
      !Owns(task.credentials(), inode)) {
    return Errno{EPERM};
  }
  TRY(CheckAccess(task, location, inode, mask));
  return HostFdPath(location.fd->get());
}

}  // namespace

Result<std::string> GetXattr(Task& task, const Location& location, const std::string& name) {
  const std::string path = TRY(Authorize(task, location, name, R_OK));
  std::string value(XATTR_SIZE_MAX, '\0');
  value.resize(TRY(HostResult(getxattr(path.c_str(), name.c_str(), value.data(), value.size()))));
  return value;
}

Result<> SetXattr(Task& task, const Location& location, const std::string& name,
                  std::span<const char> value, int flags) {
  const std::string path = TRY(Authorize(task, location, name, W_OK));
  return HostResult(setxattr(path.c_str(), name.c_str(), value.data(), value.size(), flags))
      .error();
}

Result<> RemoveXattr(Task& task, const Location& location, const std::string& name) {
  const std::string path = TRY(Authorize(task, location, name, W_OK));
  return HostResult(removexattr(path.c_str(), name.c_str())).error();
}

Result<std::string> ListXattrs(const Location& location) {
  if (!location.fd) return std::string();
  const std::string path = HostFdPath(location.fd->get());
  if (TRY(HostResult(listxattr(path.c_str(), nullptr, 0))) == 0) return std::string();
  std::string all(XATTR_LIST_MAX, '\0');
  all.resize(TRY(HostResult(listxattr(path.c_str(), all.data(), all.size()))));
  std::string shown;
  for (size_t at = 0; at < all.size();) {
    const std::string_view name = all.c_str() + at;
    if (name.starts_with(kUserPrefix)) shown.append(name).push_back('\0');
    at += name.size() + 1;
  }
  return shown;
}

}  // namespace kvmsbx
