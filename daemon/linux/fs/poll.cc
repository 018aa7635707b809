#include "daemon/linux/fs/poll.h"

#include <absl/container/inlined_vector.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/file.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

Result<int> PollFiles(Task& task, std::span<pollfd> wanted, Deadline deadline, short always) {
  constexpr size_t kFew = 16;
  constexpr short kAlwaysReady = POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM;
  absl::InlinedVector<std::shared_ptr<File>, kFew> files;  // They keep the host's numbers valid.
  absl::InlinedVector<pollfd, kFew> host(wanted.size(), {.fd = -1});
  for (size_t i = 0; i < wanted.size(); ++i) {
    pollfd& entry = wanted[i];
    entry.revents = 0;
    if (entry.fd < 0) continue;
    Result<std::shared_ptr<File>> file = task.files().Get(entry.fd);
    if (!file.ok()) {
      entry.revents = file.Is(EBADF) ? POLLNVAL : POLLERR;
    } else if ((*file)->host_fd() < 0) {
      entry.revents = static_cast<short>(entry.events & kAlwaysReady);
    } else {
      host[i] = {(*file)->host_fd(), static_cast<short>(entry.events & (*file)->PollMask())};
      files.push_back(*std::move(file));
    }
  }

  const timespec no_wait = {};
  if (!files.empty()) TRY(HostResult(ppoll(host.data(), host.size(), &no_wait, nullptr)));
  while (true) {
    int ready = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (const short events = std::exchange(host[i].revents, 0)) {
        wanted[i].revents = static_cast<short>(events & (wanted[i].events | always));
        // The host would go on reporting a hang-up that the caller does not care about.
        host[i].fd = -1;
      }
      ready += wanted[i].revents != 0;
    }
    if (ready > 0) return ready;
    if (task.Interrupted()) return Errno::kRestartNoHandler;
    if (!deadline.never() && deadline.Remaining() == 0) return 0;
    const Result<> woken = task.Block(deadline, {host.data(), host.size()});
    if (woken.Is(ETIMEDOUT)) return 0;
    if (!woken.ok()) return NotRestartable(woken.error());
  }
}

Result<> UseIndirectMask(Task& task, GuestPtr<GuestRange> mask) {
  if (!mask) return {};
  const GuestRange set = TRY(task.memory().Read(mask));
  return task.UseTemporaryMask(GuestPtr<SignalSet>(set.address), set.size);
}

}  // namespace kvmsbx
