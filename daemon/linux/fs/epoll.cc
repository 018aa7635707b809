#include "daemon/linux/fs/epoll.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>
#include <absl/synchronization/mutex.h>

#include <algorithm>

#include "daemon/linux/fs/file_hooks.h"

namespace kvmsbx {
namespace {

struct Registration {
  const Epoll* epoll = nullptr;
  int guest_fd = -1;
  epoll_event event = {};
  // The host tells registrations of one object apart by number, so a second needs its own.
  UniqueFd duplicate;

  Result<> Tell(int operation, const File& file) const {
    constexpr uint32_t kModes = EPOLLET | EPOLLONESHOT;
    epoll_event host_event = event;
    // Tasks wait by polling the host's epoll, which EPOLLEXCLUSIVE does not affect. And the host
    // would refuse it for a socket whose readiness is itself an epoll.
    host_event.events &= (file.PollMask() | kModes) & ~(EPOLLWAKEUP | EPOLLEXCLUSIVE);
    const int fd = duplicate.valid() ? duplicate.get() : file.host_fd();
    return HostResult(epoll_ctl(epoll->host_fd(), operation, fd, &host_event)).error();
  }
};

ABSL_CONST_INIT absl::Mutex registrations_mutex(absl::kConstInit);
auto& registrations ABSL_GUARDED_BY(registrations_mutex) =
    *new absl::flat_hash_map<const File*, std::vector<Registration>>;

}  // namespace

Result<std::shared_ptr<File>> Epoll::Create() {
  return std::make_shared<Epoll>(TRY(HostFd(epoll_create1(EPOLL_CLOEXEC))));
}

Epoll::~Epoll() {
  absl::MutexLock lock(&registrations_mutex);
  for (auto& [file, list] : registrations) {
    std::erase_if(list, [&](const Registration& entry) { return entry.epoll == this; });
  }
}

Result<> Epoll::Control(int operation, int fd, File& file, epoll_event event) {
  if (file.host_fd() < 0) return Errno{EPERM};
  if (&file == this) return Errno{EINVAL};
  constexpr uint32_t kWithExclusive =
      EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE;
  if ((event.events & EPOLLEXCLUSIVE) != 0 &&
      (operation != EPOLL_CTL_ADD || dynamic_cast<Epoll*>(&file) ||
       (event.events & ~kWithExclusive) != 0)) {
    return Errno{EINVAL};
  }
  FileHooks::Set(file, FileHooks::kEpoll);
  absl::MutexLock lock(&registrations_mutex);
  std::vector<Registration>& list = registrations[&file];
  const auto found = std::find_if(list.begin(), list.end(), [&](const Registration& entry) {
    return entry.epoll == this && entry.guest_fd == fd;
  });
  Registration wanted = {.epoll = this, .guest_fd = fd, .event = event};

  if (found != list.end()) {
    if (operation == EPOLL_CTL_MOD && (found->event.events & EPOLLEXCLUSIVE) != 0)
      return Errno{EINVAL};
    std::swap(found->event, wanted.event);
    const Result<> told = found->Tell(operation, file);
    if (!told.ok()) found->event = wanted.event;
    if (told.ok() && operation == EPOLL_CTL_DEL) list.erase(found);
    return told;
  }
  if (std::any_of(list.begin(), list.end(), [&](const Registration& entry) {
        return entry.epoll == this && !entry.duplicate.valid();
      })) {
    wanted.duplicate = TRY(HostFd(fcntl(file.host_fd(), F_DUPFD_CLOEXEC, 0)));
  }
  TRY(wanted.Tell(operation, file));
  list.push_back(std::move(wanted));
  return {};
}

Result<size_t> Epoll::Collect(std::span<epoll_event> events) {
  return HostResult(epoll_wait(host_fd(), events.data(), static_cast<int>(events.size()), 0));
}

std::string Epoll::Details() const {
  std::string text;
  absl::MutexLock lock(&registrations_mutex);
  for (const auto& [file, list] : registrations) {
    for (const Registration& entry : list) {
      if (entry.epoll != this) continue;
      absl::StrAppendFormat(&text, "tfd: %8d events: %8x data: %16x\n", entry.guest_fd,
                            entry.event.events | EPOLLERR | EPOLLHUP,
                            uint64_t{entry.event.data.u64});
    }
  }
  return text;
}

void Epoll::Forget(const File& file) {
  // The host drops its own registrations when the object closes.
  absl::MutexLock lock(&registrations_mutex);
  registrations.erase(&file);
}

Result<> Epoll::MoveRegistrations(const File& file, absl::FunctionRef<Result<>()> replace) {
  absl::MutexLock lock(&registrations_mutex);
  const auto found = registrations.find(&file);
  if (found == registrations.end()) return replace();
  for (const Registration& entry : found->second) (void)entry.Tell(EPOLL_CTL_DEL, file);
  const Result<> replaced = replace();
  for (const Registration& entry : found->second) {
    if (entry.duplicate.valid()) dup3(file.host_fd(), entry.duplicate.get(), O_CLOEXEC);
    (void)entry.Tell(EPOLL_CTL_ADD, file);
  }
  return replaced;
}

}  // namespace kvmsbx
