#include "daemon/linux/fs/io_signals.h"

#include <absl/container/flat_hash_map.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "daemon/linux/fs/directory.h"
#include "daemon/linux/fs/directory_notices.h"
#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

struct Settings {
  Kernel* kernel = nullptr;
  f_owner_ex owner = {};
  Credentials::Ids setter;
  int signal = 0;
  int guest_fd = -1;
  uint32_t watched = 0;  // EPOLL* events.
  // It was ready when the watch began, which is no reason for a signal.
  bool skip_next = false;
  DirectoryNotices notices;
};

ABSL_CONST_INIT absl::Mutex signals_mutex(absl::kConstInit);
auto& settings ABSL_GUARDED_BY(signals_mutex) = *new absl::flat_hash_map<const File*, Settings>;
// Made, with its thread, when first needed, and never closed.
std::atomic<int> watcher_fd = -1;
std::atomic<bool> any_notices = false;

Settings& SettingsFor(Task& task, File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(signals_mutex) {
  FileHooks::Set(file, FileHooks::kSignals);
  Settings& found = settings[&file];
  found.kernel = &task.kernel();
  return found;
}

bool MaySignal(const Settings& from, const Task* target)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (!target) return false;
  const Credentials::Ids& to = target->credentials().uid;
  const auto matches = [&](uid_t uid) { return uid == to.real || uid == to.saved; };
  return from.setter.effective == 0 || matches(from.setter.effective) || matches(from.setter.real);
}

long BandOf(int code) {
  if (code == POLL_IN) return POLLIN | POLLRDNORM;
  if (code == POLL_OUT) return POLLOUT | POLLWRNORM | POLLWRBAND;
  if (code == POLL_MSG) return POLLIN | POLLRDNORM | POLLMSG;
  return POLLPRI | POLLRDBAND;
}

void Send(const Settings& from, int code) {
  siginfo_t info = KernelSignal(code == POLL_PRI ? SIGURG : SIGIO);
  if (from.signal != 0 && code != POLL_PRI) {
    info.si_signo = from.signal;
    info.si_code = code;
    info.si_band = BandOf(code);
    info.si_fd = from.guest_fd;
  }
  absl::MutexLock lock(&tasks_mutex);
  if (from.owner.type == F_OWNER_TID) {
    Task* task = from.kernel->FindTask(from.owner.pid);
    if (MaySignal(from, task)) (void)task->SendSignal(info);
    return;
  }
  std::vector<Process*> targets;
  if (from.owner.type == F_OWNER_PID) {
    targets = {from.kernel->FindProcess(from.owner.pid)};
  } else if (const ProcessGroup* group = from.kernel->FindGroup(from.owner.pid)) {
    targets = group->members;
  }
  for (Process* process : targets) {
    if (process && MaySignal(from, process->leader.get())) (void)process->SendSignal(info);
  }
}

void SendNotices(const File& file, Settings& state) {
  if (state.notices.fd() >= 0 && state.notices.Take() && !file.revoked()) Send(state, POLL_MSG);
}

void* WatchForever(void*) {
  while (true) {
    epoll_event event;
    if (epoll_wait(watcher_fd, &event, 1, -1) != 1) continue;
    absl::MutexLock lock(&signals_mutex);
    const auto found = settings.find(static_cast<const File*>(event.data.ptr));
    if (found == settings.end()) continue;
    SendNotices(*found->first, found->second);
    if (found->second.watched == 0) continue;
    if (std::exchange(found->second.skip_next, false)) continue;
    if ((event.events & EPOLLPRI) != 0) Send(found->second, POLL_PRI);
    Send(found->second, (found->second.watched & EPOLLIN) != 0 ? POLL_IN : POLL_OUT);
  }
}

Result<> StartWatcher() ABSL_EXCLUSIVE_LOCKS_REQUIRED(signals_mutex) {
  if (watcher_fd >= 0) return {};
  UniqueFd fd = TRY(HostFd(epoll_create1(EPOLL_CLOEXEC)));
  watcher_fd = fd.get();
  pthread_t thread;
  if (pthread_create(&thread, nullptr, WatchForever, nullptr) != 0) {
    watcher_fd = -1;
    return Errno{ENOMEM};
  }
  pthread_detach(thread);
  fd.Release();
  return {};
}

void Watch(const File& file, Settings& state) {
  pollfd now = {.fd = file.host_fd(), .events = static_cast<short>(state.watched)};
  const timespec no_wait = {};
  state.skip_next = ppoll(&now, 1, &no_wait, nullptr) > 0;
  epoll_event event = {.events = state.watched | EPOLLET,
                       .data = {.ptr = const_cast<File*>(&file)}};
  // It fails for files that are always ready, which send no signals on Linux either.
  epoll_ctl(watcher_fd, EPOLL_CTL_ADD, file.host_fd(), &event);
}

}  // namespace

Result<> SetIoOwner(Task& task, File& file, f_owner_ex owner) {
  if (owner.type != F_OWNER_TID && owner.type != F_OWNER_PID && owner.type != F_OWNER_PGRP) {
    return Errno{EINVAL};
  }
  if (owner.pid != 0) {
    const Kernel& kernel = task.kernel();
    absl::MutexLock lock(&tasks_mutex);
    if (!kernel.FindTask(owner.pid) && !kernel.FindProcess(owner.pid) &&
        !kernel.FindGroup(owner.pid)) {
      return Errno{ESRCH};
    }
  }
  absl::MutexLock lock(&signals_mutex);
  Settings& state = SettingsFor(task, file);
  state.owner = owner;
  state.setter = task.credentials().uid;
  return {};
}

f_owner_ex GetIoOwner(const File& file) {
  absl::MutexLock lock(&signals_mutex);
  const auto found = settings.find(&file);
  return found == settings.end() ? f_owner_ex{} : found->second.owner;
}

Result<> SetIoSignal(Task& task, File& file, int signal) {
  if (signal < 0 || signal > kMaxSignal) return Errno{EINVAL};
  absl::MutexLock lock(&signals_mutex);
  SettingsFor(task, file).signal = signal;
  return {};
}

int GetIoSignal(const File& file) {
  absl::MutexLock lock(&signals_mutex);
  const auto found = settings.find(&file);
  return found == settings.end() ? 0 : found->second.signal;
}

Result<> SetAsync(Task& task, File& file, int fd, bool enabled) {
  absl::MutexLock lock(&signals_mutex);
  Settings& state = SettingsFor(task, file);
  if (enabled == (state.watched != 0)) return {};
  if (!enabled) {
    state.watched = 0;
    epoll_ctl(watcher_fd, EPOLL_CTL_DEL, file.host_fd(), nullptr);
    return {};
  }
  TRY(StartWatcher());
  state.guest_fd = fd;
  state.watched = file.readable() ? EPOLLIN | EPOLLPRI : EPOLLOUT;
  Watch(file, state);
  return {};
}

void ClaimIoSignals(Task& task, File& file, int fd) {
  absl::MutexLock lock(&signals_mutex);
  Settings& state = SettingsFor(task, file);
  state.guest_fd = fd;
  if (state.owner.pid != 0) return;
  state.owner = {F_OWNER_PID, task.pid()};
  state.setter = task.credentials().uid;
}

Result<> AskForDirectoryNotices(Task& task, File& file, int fd, unsigned mask) {
  if (!dynamic_cast<Directory*>(&file)) return Errno{ENOTDIR};
  if (file.host_fd() < 0) return {};  // Virtual directories have no events.
  ClaimIoSignals(task, file, fd);
  absl::MutexLock lock(&signals_mutex);
  TRY(StartWatcher());
  any_notices = true;
  DirectoryNotices& notices = SettingsFor(task, file).notices;
  TRY(notices.Ask(file.host_fd(), mask));
  epoll_event event = {.events = EPOLLIN, .data = {.ptr = &file}};
  epoll_ctl(watcher_fd, EPOLL_CTL_ADD, notices.fd(), &event);
  return {};
}

void SendDirectoryNotices() {
  if (!any_notices) return;
  absl::MutexLock lock(&signals_mutex);
  for (auto& [file, state] : settings) SendNotices(*file, state);
}

void SendIoSignal(const File& file, int code) {
  absl::MutexLock lock(&signals_mutex);
  const auto found = settings.find(&file);
  if (found != settings.end()) Send(found->second, code);
}

void RewatchForIoSignals(const File& file) {
  absl::MutexLock lock(&signals_mutex);
  const auto found = settings.find(&file);
  if (found != settings.end() && found->second.watched != 0) Watch(file, found->second);
}

void ForgetIoSignals(const File& file) {
  absl::MutexLock lock(&signals_mutex);
  settings.erase(&file);
}

}  // namespace kvmsbx
