// Waiting for any of several files, as poll and select do.
#pragma once

#include <poll.h>

#include <span>

#include "base/result.h"
#include "daemon/linux/memory/guest_ptr.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Task;

// Fills in `revents` for the guest's descriptors, and says for how many it is not zero. Besides the
// events asked for, those of `always` count.
Result<int> PollFiles(Task& task, std::span<pollfd> wanted, Deadline deadline,
                      short always = POLLERR | POLLHUP);

// Task::UseTemporaryMask, for calls that take the mask's address and size through one pointer.
Result<> UseIndirectMask(Task& task, GuestPtr<GuestRange> mask);

}  // namespace kvmsbx
