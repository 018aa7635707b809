// The host fd of a file whose queues are in the monitor, set readable and writable at will.
#pragma once

#include "base/unique_fd.h"

namespace kvmsbx {

// The two ends of a non-blocking host Unix socket pair, of SOCK_STREAM or SOCK_SEQPACKET.
struct HostPair {
  static Result<HostPair> Create(int type);

  UniqueFd near;
  UniqueFd far;
};

// It starts writable only. Its owner locks it.
class Readiness {
 public:
  // `near` is the file's host_fd(), and `far` the other end of its HostPair.
  Readiness(int near, UniqueFd far) : near_(near), far_(std::move(far)) {}

  // Each `true` is a new edge for epoll.
  void SetReadable(bool readable);
  void SetWritable(bool writable);

 private:
  const int near_;
  const UniqueFd far_;
  bool readable_ = false;
  bool writable_ = true;
};

}  // namespace kvmsbx
