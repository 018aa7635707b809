#include "daemon/linux/net/readiness.h"

#include <sys/socket.h>

#include <array>

namespace kvmsbx {

Result<HostPair> HostPair::Create(int type) {
  std::array<int, 2> fds = {};
  TRY(HostResult(socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds.data())));
  return HostPair{UniqueFd(fds[0]), UniqueFd(fds[1])};
}

void Readiness::SetReadable(bool readable) {
  char token = 0;
  if (readable) send(far_.get(), &token, 1, MSG_NOSIGNAL);
  if (readable_) recv(near_, &token, 1, 0);
  readable_ = readable;
}

void Readiness::SetWritable(bool writable) {
  if (std::exchange(writable_, writable) == writable) return;
  // A Unix socket stops polling as writable once a quarter of its send buffer is taken.
  std::array<char, 2048> ballast = {};
  if (writable) {
    recv(far_.get(), ballast.data(), ballast.size(), 0);
  } else {
    const int smallest = 0;
    setsockopt(near_, SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest);
    send(near_, ballast.data(), ballast.size(), MSG_NOSIGNAL);
  }
}

}  // namespace kvmsbx
