#include "daemon/server/unix_listener.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/channel.h"

namespace kvmsbx {

absl::Status UnixListener::Open() {
  if (struct stat status; lstat(path_.c_str(), &status) == 0) {
    if (!S_ISSOCK(status.st_mode)) return absl::AlreadyExistsError(path_ + " is not a socket");
    const absl::Status probe = Channel::Connect(path_).status();
    if (probe.ok()) return absl::AlreadyExistsError("something listens at " + path_ + " already");
    if (!absl::IsUnavailable(probe)) return probe;
    Unlink();
  }
  socket_ = TRY_STATUS(Channel::Listen(path_));
  fcntl(fd(), F_SETFL, O_NONBLOCK);
  if ((group_ && lchown(path_.c_str(), -1, *group_) != 0) ||
      fchmodat(AT_FDCWD, path_.c_str(), group_ ? 0660 : 0600, AT_SYMLINK_NOFOLLOW) != 0) {
    return ErrnoStatus(path_);
  }
  return absl::OkStatus();
}

void UnixListener::Unlink() const { unlink(path_.c_str()); }

UniqueFd UnixListener::Accept() const {
  UniqueFd connection(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // The socket stays readable meanwhile, and its caller would spin.
  if (!connection.valid() && errno == EMFILE) absl::SleepFor(absl::Milliseconds(100));
  return connection;
}

}  // namespace kvmsbx
