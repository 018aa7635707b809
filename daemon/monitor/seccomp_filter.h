// The allow-list of host system calls.
#pragma once

#include "base/status.h"

namespace kvmsbx {

// Holds the calling thread, and every later one, to the list.
absl::Status InstallSeccompFilter();

}  // namespace kvmsbx
