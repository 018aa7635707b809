// Sockets, as the monitor sets them up. docs/network.md has the design.
//
// Lock order: a socket that listens or sends, the socket that it reaches, the tables of names and
// sockets, the link to the supervisor. Files in flight are dropped with no lock held.
#pragma once

#include "base/unique_fd.h"

namespace kvmsbx {

// Takes the monitor's end of the channel to OutsideNetwork. Call it before the first Spawn.
void AttachNetwork(UniqueFd channel);

// Call it once the supervisor has a new firewall. It cuts the accepted connections that are now
// forbidden, and opens to the outside the listeners that are now allowed.
void ReviewNetwork();

}  // namespace kvmsbx
