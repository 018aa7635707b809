#include "daemon/linux/fs/inotify.h"

#include <absl/strings/str_format.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/mman.h>

#include <cstring>
#include <set>

#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/lookup.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxRead = 16384;

ABSL_CONST_INIT absl::Mutex instances_mutex(absl::kConstInit);
auto& instances ABSL_GUARDED_BY(instances_mutex) = *new std::set<Inotify*>;

}  // namespace

Inotify::Inotify(int flags, UniqueFd fd)
    : AnonymousFile("inotify", O_RDONLY | (flags & O_NONBLOCK), std::move(fd)) {
  absl::MutexLock lock(&instances_mutex);
  instances.insert(this);
}

Inotify::~Inotify() {
  absl::MutexLock lock(&instances_mutex);
  instances.erase(this);
}

Result<std::shared_ptr<File>> Inotify::Create(int flags) {
  return std::make_shared<Inotify>(flags,
                                   TRY(HostFd(inotify_init1(flags | IN_NONBLOCK | IN_CLOEXEC))));
}

Result<int> Inotify::AddWatch(Task& task, const Location& location, uint32_t mask) {
  const Inode inode = TRY(Inspect(task, location));
  if ((mask & IN_ONLYDIR) != 0 && inode.type() != S_IFDIR) return Errno{ENOTDIR};
  TRY(CheckAccess(task, location, inode, R_OK));
  Observe(task, Vfs::Use::kRead, location);
  Watch watch = {
      .path = PathOf(location).value_or(""), .id = FileId::Of(inode.status), .mask = mask};
  int fd = HostFdOf(location);
  if (location.fd) watch.mount_root = location.mount->root;

  absl::MutexLock lock(&mutex_);
  if (fd < 0) {
    for (const auto& [number, other] : watches_) {
      if (other.stand_in.valid() && other.id == watch.id) return number;
    }
    watch.stand_in = TRY(HostFd(memfd_create("watched", MFD_CLOEXEC)));
    fd = watch.stand_in.get();
  }
  const int number = TRY(HostResult(
      inotify_add_watch(host_fd(), HostFdPath(fd).c_str(), mask & ~(IN_DONT_FOLLOW | IN_ONLYDIR))));
  watches_[number] = std::move(watch);
  return number;
}

Result<> Inotify::RemoveWatch(int watch) {
  absl::MutexLock lock(&mutex_);
  TRY(HostResult(inotify_rm_watch(host_fd(), watch)));
  watches_.erase(watch);
  return {};
}

Result<size_t> Inotify::Sift(const View& view, char* events, size_t size) {
  size_t kept = 0;
  absl::MutexLock lock(&mutex_);
  for (size_t at = 0; at < size;) {
    const auto* event = reinterpret_cast<const inotify_event*>(events + at);
    const size_t length = sizeof *event + event->len;
    at += length;
    if ((event->mask & IN_IGNORED) != 0) watches_.erase(event->wd);
    const auto watch = watches_.find(event->wd);
    if (event->len > 0 && watch != watches_.end()) {
      const Junction* junction = view.Cover(JoinPath(watch->second.path, event->name)).junction;
      if (junction && junction->decides() && !junction->shows) continue;
    }
    std::memmove(events + kept, event, length);
    kept += length;
  }
  if (kept == 0) return Errno{EAGAIN};
  return kept;
}

Result<size_t> Inotify::Read(Task& task, const IoBuffer& buffer) {
  alignas(inotify_event) char events[kMaxRead];
  const size_t size = TRY(Retry(task, POLLIN, [&]() -> Result<size_t> {
    const size_t all = TRY(HostResult(read(host_fd(), events, std::min(buffer.size(), kMaxRead))));
    return Sift(*task.kernel().vfs().view(), events, all);
  }));
  return buffer.Fill(events, size);
}

Result<int> Inotify::Ioctl(Task& task, unsigned request, GuestAddr argument) {
  return IoctlOnHostObject(task, *this, request, argument);
}

std::string Inotify::Details() const {
  std::string text;
  absl::MutexLock lock(&mutex_);
  for (const auto& [number, watch] : watches_) {
    absl::StrAppendFormat(&text, "inotify wd:%x ino:%x sdev:%x mask:%x ignored_mask:0\n", number,
                          watch.id.inode, watch.id.device,
                          watch.mask & (IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK));
  }
  return text;
}

void Inotify::DropForbiddenWatches(const View& view) {
  const auto allowed = [&](const Watch& watch) {
    if (watch.stand_in.valid() || watch.path.empty()) return true;
    const std::shared_ptr<const UniqueFd> root = watch.mount_root.lock();
    const Location cover = view.Cover(watch.path);
    // It may have been renamed since, so the path alone settles nothing unless no rule is near.
    if (root && cover.mount->root == root && cover.mount->junction->children.empty()) return true;
    return view.Shows(watch.path, watch.id);
  };
  absl::MutexLock lock(&instances_mutex);
  for (Inotify* instance : instances) {
    absl::MutexLock watches_lock(&instance->mutex_);
    for (const auto& [number, watch] : instance->watches_) {
      if (!allowed(watch)) inotify_rm_watch(instance->host_fd(), number);
    }
  }
}

}  // namespace kvmsbx
