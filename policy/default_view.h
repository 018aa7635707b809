// What every sandbox sees of the file system, before its policy's rules are laid over it.
#pragma once

#include <sys/types.h>

#include "policy/file_rules.h"

namespace kvmsbx {

inline constexpr char kHome[] = "/home/sandbox";
inline constexpr char kDefaultPath[] =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// The system's programs and libraries, the parts of /etc that they need, and scratch space. It
// depends on what this host has.
FileRules::Map DefaultView();

// The made-up files that name users and hosts.
FileRules::Map IdentityFiles(uid_t uid, gid_t gid, absl::string_view host_name);

}  // namespace kvmsbx
