// The lock over the process tree and all signal state.
//
// Lock order: locks of files and sockets, an AddressSpace, tasks_mutex, a WaitQueue. So while it is
// held, touch no guest memory and drop no last reference to a file, an fd table or an address
// space.
#pragma once

#include <absl/synchronization/mutex.h>

namespace kvmsbx {

ABSL_CONST_INIT extern absl::Mutex tasks_mutex;

}  // namespace kvmsbx
