// Random bytes for guests, from the host's generator.
#pragma once

#include <span>

#include "base/result.h"
#include "daemon/linux/memory/guest_ptr.h"

namespace kvmsbx {

class Task;

// Stops short at a bad page or, past the first few megabytes, at a signal.
Result<size_t> FillRandom(Task& task, std::span<const GuestRange> ranges);

}  // namespace kvmsbx
