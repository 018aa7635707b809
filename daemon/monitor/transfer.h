// Copies file trees into and out of the sandbox, through its view and so under its policy.
#pragma once

#include <absl/synchronization/mutex.h>

#include "proto/channel.h"
#include "proto/internal.pb.h"
#include "proto/process.pb.h"

namespace kvmsbx {

class Kernel;

// Serves one Transfer to its end. It acts as `owner` with root's rights, and holds `view_mutex`
// for reading during each step, so that the view can be replaced in between.
void ServeTransfer(Kernel& kernel, absl::Mutex& view_mutex, const v1::User& owner,
                   const internal::Transfer& transfer, const Channel& peer);

}  // namespace kvmsbx
