// Control messages between a guest's buffer and their decoded form.
#pragma once

#include "daemon/linux/net/socket.h"

namespace kvmsbx {

// One whole control message, padded.
std::string EncodeControl(int level, int type, std::string_view data);

// Checks that the task may send them on a socket of `family`.
Result<Ancillary> ReadControl(Task& task, int family, GuestRange buffer);

// Gives the task the files of `message`, and says how many bytes of `buffer` that took. What does
// not fit is dropped, and the message gets MSG_CTRUNC.
size_t WriteControl(Task& task, Incoming& message, GuestRange buffer);

}  // namespace kvmsbx
