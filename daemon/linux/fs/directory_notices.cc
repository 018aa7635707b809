#include "daemon/linux/fs/directory_notices.h"

#include <sys/inotify.h>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {
namespace {

constexpr unsigned kEvents = DN_ACCESS | DN_MODIFY | DN_CREATE | DN_DELETE | DN_RENAME | DN_ATTRIB;

// Those that count by themselves. A rename takes a pair.
uint32_t ToInotify(unsigned mask) {
  return ((mask & DN_ACCESS) != 0 ? IN_ACCESS : 0) | ((mask & DN_MODIFY) != 0 ? IN_MODIFY : 0) |
         ((mask & DN_CREATE) != 0 ? IN_CREATE | IN_MOVED_TO : 0) |
         ((mask & DN_DELETE) != 0 ? IN_DELETE | IN_MOVED_FROM : 0) |
         ((mask & DN_ATTRIB) != 0 ? IN_ATTRIB : 0);
}

}  // namespace

Result<> DirectoryNotices::Ask(int directory, unsigned mask) {
  if ((mask & kEvents) == 0) {
    *this = {};
    return {};
  }
  if (!inotify_.valid()) inotify_ = TRY(HostFd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)));
  mask_ |= mask;
  const uint32_t events = ToInotify(mask_) | ((mask_ & DN_RENAME) != 0 ? IN_MOVE : 0);
  return HostResult(inotify_add_watch(fd(), HostFdPath(directory).c_str(), events)).error();
}

bool DirectoryNotices::Take() {
  bool happened = false;
  uint32_t left = 0;  // The cookie of the last name to leave.
  alignas(inotify_event) char events[kPageSize];
  for (ssize_t size = 0; (size = read(fd(), events, sizeof events)) > 0;) {
    for (size_t at = 0; at < static_cast<size_t>(size);) {
      const auto* event = reinterpret_cast<const inotify_event*>(events + at);
      at += sizeof *event + event->len;
      if ((event->mask & IN_MOVED_FROM) != 0) left = event->cookie;
      const bool renamed = (event->mask & IN_MOVED_TO) != 0 && event->cookie == left;
      happened |= (event->mask & ToInotify(mask_)) != 0 || (renamed && (mask_ & DN_RENAME) != 0);
    }
  }
  if (happened && (mask_ & DN_MULTISHOT) == 0) *this = {};
  return happened;
}

}  // namespace kvmsbx
