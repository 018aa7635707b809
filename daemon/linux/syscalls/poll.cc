#include "daemon/linux/fs/poll.h"

#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/personality.h>
#include <sys/timerfd.h>

#include <climits>

#include "daemon/linux/fs/counters.h"
#include "daemon/linux/fs/epoll.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/inotify.h"
#include "daemon/linux/fs/lookup.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

Deadline AfterMilliseconds(Task& task, int timeout) {
  return timeout < 0 ? Deadline() : task.DeadlineAfter(timeout * kMillisecond);
}

Result<Nanos> ReadTimeout(Task& task, GuestPtr<timespec> timeout) {
  return ToNanos(TRY(task.memory().Read(timeout)));
}

Result<Nanos> ReadTimeout(Task& task, GuestPtr<timeval> timeout) {
  constexpr Nanos kPerSecond = kSecond / kMicrosecond;
  timeval time = TRY(task.memory().Read(timeout));
  // select alone takes more than a second's worth of microseconds.
  if (__builtin_add_overflow(time.tv_sec, time.tv_usec / kPerSecond, &time.tv_sec)) return kForever;
  time.tv_usec %= kPerSecond;
  return ToNanos(time);
}

// Only the task itself changes its personality, so it needs no lock to read it.
bool KeepsTimeouts(const Task& task) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return (task.tuning.personality & STICKY_TIMEOUTS) != 0;
}

// Runs `wait` until the guest's timeout, and leaves there what remains of it.
template <typename Time, typename Wait>
Result<int> WithTimeout(Task& task, GuestPtr<Time> timeout, Time (*convert)(Nanos), Wait wait) {
  if (!timeout) return wait(Deadline());
  const Deadline deadline = task.DeadlineAfter(TRY(ReadTimeout(task, timeout)));
  const Result<int> result = wait(deadline);
  if (result.error() != Errno::kNeedsOwnThread && !deadline.never() && !KeepsTimeouts(task)) {
    (void)task.memory().Write(timeout, convert(deadline.Remaining()));
  }
  return result;
}

Result<int> PollUntil(Task& task, GuestPtr<pollfd> fds, unsigned count, Deadline deadline) {
  if (count > task.process().Limit(RLIMIT_NOFILE)) return Errno{EINVAL};
  std::vector<pollfd> wanted = TRY(task.memory().ReadArray(fds, count));
  const int ready = TRY(PollFiles(task, wanted, deadline));
  TRY(task.memory().WriteArray<pollfd>(fds, wanted));
  return ready;
}

Result<int> Poll(Task& task, GuestPtr<pollfd> fds, unsigned count, int timeout) {
  return PollUntil(task, fds, count, AfterMilliseconds(task, timeout));
}

Result<int> Ppoll(Task& task, GuestPtr<pollfd> fds, unsigned count, GuestPtr<timespec> timeout,
                  GuestPtr<SignalSet> mask, size_t mask_size) {
  TRY(task.UseTemporaryMask(mask, mask_size));
  return WithTimeout(task, timeout, ToTimespec,
                     [&](Deadline deadline) { return PollUntil(task, fds, count, deadline); });
}

using FdSet = GuestPtr<uint64_t>;

Result<int> SelectUntil(Task& task, int count, const std::array<FdSet, 3>& sets,
                        Deadline deadline) {
  constexpr size_t kBits = 64;
  // What puts a descriptor in each set: to read, to write, and exceptional.
  constexpr std::array<short, 3> kEvents = {POLLIN | POLLRDNORM | POLLRDBAND | POLLHUP | POLLERR,
                                            POLLOUT | POLLWRNORM | POLLWRBAND | POLLERR, POLLPRI};
  constexpr std::array<short, 3> kAsked = {POLLIN, POLLOUT, POLLPRI};
  if (count < 0) return Errno{EINVAL};
  const size_t limit = std::min<size_t>(count, task.files().capacity());
  std::array<std::vector<uint64_t>, 3> bits;
  for (size_t set = 0; set < sets.size(); ++set) {
    if (sets[set]) bits[set] = TRY(task.memory().ReadArray(sets[set], (limit + kBits - 1) / kBits));
  }
  std::vector<pollfd> wanted;
  for (size_t fd = 0; fd < limit; ++fd) {
    int events = 0;
    for (size_t set = 0; set < sets.size(); ++set) {
      if (sets[set] && (bits[set][fd / kBits] >> fd % kBits & 1) != 0) events |= kEvents[set];
    }
    if (events != 0) wanted.push_back({static_cast<int>(fd), static_cast<short>(events)});
  }

  TRY(PollFiles(task, wanted, deadline, 0));
  int ready = 0;
  for (auto& words : bits) std::fill(words.begin(), words.end(), 0);
  for (const pollfd& entry : wanted) {
    if (entry.revents == POLLNVAL) return Errno{EBADF};
    for (size_t set = 0; set < sets.size(); ++set) {
      if ((entry.events & kAsked[set]) == 0 || (entry.revents & kEvents[set]) == 0) continue;
      bits[set][entry.fd / kBits] |= uint64_t{1} << entry.fd % kBits;
      ++ready;
    }
  }
  for (size_t set = 0; set < sets.size(); ++set) {
    if (sets[set]) TRY(task.memory().WriteArray<uint64_t>(sets[set], bits[set]));
  }
  return ready;
}

Result<int> Select(Task& task, int count, FdSet read, FdSet write, FdSet except,
                   GuestPtr<timeval> timeout) {
  return WithTimeout(task, timeout, ToTimeval, [&](Deadline deadline) {
    return SelectUntil(task, count, {read, write, except}, deadline);
  });
}

Result<int> Pselect(Task& task, int count, FdSet read, FdSet write, FdSet except,
                    GuestPtr<timespec> timeout, GuestPtr<GuestRange> mask_ptr) {
  TRY(UseIndirectMask(task, mask_ptr));
  return WithTimeout(task, timeout, ToTimespec, [&](Deadline deadline) {
    return SelectUntil(task, count, {read, write, except}, deadline);
  });
}

Result<int> EpollCreate1(Task& task, int flags) {
  if ((flags & ~EPOLL_CLOEXEC) != 0) return Errno{EINVAL};
  return task.files().Add(task, TRY(Epoll::Create()), flags != 0);
}

Result<int> EpollCreate(Task& task, int size) {
  return size > 0 ? EpollCreate1(task, 0) : Errno{EINVAL};
}

Result<> EpollCtl(Task& task, int epoll_fd, int operation, int fd,
                  GuestPtr<epoll_event> event_ptr) {
  const epoll_event event =
      operation == EPOLL_CTL_DEL ? epoll_event{} : TRY(task.memory().Read(event_ptr));
  const std::shared_ptr<File> file = TRY(task.files().Get(fd));
  return TRY(task.files().GetAs<Epoll>(epoll_fd, EINVAL))->Control(operation, fd, *file, event);
}

Result<int> EpollWaitUntil(Task& task, int fd, GuestPtr<epoll_event> out, int room,
                           Deadline deadline) {
  if (room <= 0 || static_cast<size_t>(room) > INT_MAX / sizeof(epoll_event)) return Errno{EINVAL};
  const std::shared_ptr<Epoll> epoll = TRY(task.files().GetAs<Epoll>(fd, EINVAL));
  // Most calls ask for few.
  std::array<epoll_event, 1024> few;
  const size_t most = std::min<size_t>(room, task.kernel().max_open_files);
  const auto many =
      most > few.size() ? std::make_unique_for_overwrite<epoll_event[]>(most) : nullptr;
  const std::span<epoll_event> events(many ? many.get() : few.data(), most);
  while (true) {
    if (const size_t count = TRY(epoll->Collect(events))) {
      TRY(task.memory().WriteArray<epoll_event>(out, events.first(count)));
      return static_cast<int>(count);
    }
    if (!deadline.never() && deadline.Remaining() == 0) return 0;
    pollfd wanted = {.fd = epoll->host_fd(), .events = POLLIN};
    const Result<> woken = task.Block(deadline, {&wanted, 1});
    if (woken.Is(ETIMEDOUT)) return 0;
    if (!woken.ok()) return NotRestartable(woken.error());
  }
}

Result<int> EpollWait(Task& task, int fd, GuestPtr<epoll_event> out, int room, int timeout) {
  return EpollWaitUntil(task, fd, out, room, AfterMilliseconds(task, timeout));
}

Result<int> EpollPwait(Task& task, int fd, GuestPtr<epoll_event> out, int room, int timeout,
                       GuestPtr<SignalSet> mask, size_t mask_size) {
  TRY(task.UseTemporaryMask(mask, mask_size));
  return EpollWait(task, fd, out, room, timeout);
}

Result<int> EpollPwait2(Task& task, int fd, GuestPtr<epoll_event> out, int room,
                        GuestPtr<timespec> timeout, GuestPtr<SignalSet> mask, size_t mask_size) {
  const Deadline deadline =
      timeout ? task.DeadlineAfter(TRY(ReadTimeout(task, timeout))) : Deadline();
  TRY(task.UseTemporaryMask(mask, mask_size));
  return EpollWaitUntil(task, fd, out, room, deadline);
}

Result<int> Eventfd2(Task& task, unsigned count, int flags) {
  return task.files().Add(task, TRY(EventFd::Create(count, flags)), flags & EFD_CLOEXEC);
}

Result<int> Eventfd(Task& task, unsigned count) { return Eventfd2(task, count, 0); }

Result<int> TimerfdCreate(Task& task, clockid_t clock, int flags) {
  return task.files().Add(task, TRY(TimerFd::Create(clock, flags)), flags & TFD_CLOEXEC);
}

Result<> TimerfdSettime(Task& task, int fd, int flags, GuestPtr<itimerspec> in,
                        GuestPtr<itimerspec> old) {
  const itimerspec setting = TRY(task.memory().Read(in));
  const std::shared_ptr<TimerFd> timer = TRY(task.files().GetAs<TimerFd>(fd, EINVAL));
  return task.memory().WriteIfWanted(old, TRY(timer->Set(flags, setting)));
}

Result<> TimerfdGettime(Task& task, int fd, GuestPtr<itimerspec> out) {
  return task.memory().Write(out, TRY(TRY(task.files().GetAs<TimerFd>(fd, EINVAL))->Get()));
}

Result<int> InotifyInit1(Task& task, int flags) {
  return task.files().Add(task, TRY(Inotify::Create(flags)), flags & IN_CLOEXEC);
}

Result<int> InotifyInit(Task& task) { return InotifyInit1(task, 0); }

Result<int> InotifyAddWatch(Task& task, int fd, GuestPtr<char> text, uint32_t mask) {
  const std::shared_ptr<Inotify> inotify = TRY(task.files().GetAs<Inotify>(fd, EINVAL));
  Path path = TRY(ReadPath(task, AT_FDCWD, text));
  path.follow = (mask & IN_DONT_FOLLOW) == 0;
  return inotify->AddWatch(task, TRY(Resolve(task, path)), mask);
}

Result<> InotifyRmWatch(Task& task, int fd, int watch) {
  return TRY(task.files().GetAs<Inotify>(fd, EINVAL))->RemoveWatch(watch);
}

const SyscallFamily kFamily(
    "Waiting for events",
    {
        SYSCALL(poll, Poll),
        SYSCALL(ppoll, Ppoll),
        SYSCALL(select, Select),
        SYSCALL(pselect6, Pselect),
        SYSCALL(epoll_create, EpollCreate),
        SYSCALL(epoll_create1, EpollCreate1),
        SYSCALL(epoll_ctl, EpollCtl).Partial("EPOLLEXCLUSIVE wakes every waiter"),
        SYSCALL(epoll_wait, EpollWait),
        SYSCALL(epoll_pwait, EpollPwait),
        SYSCALL(epoll_pwait2, EpollPwait2),
        SYSCALL(eventfd, Eventfd),
        SYSCALL(eventfd2, Eventfd2),
        SYSCALL(timerfd_create, TimerfdCreate),
        SYSCALL(timerfd_settime, TimerfdSettime),
        SYSCALL(timerfd_gettime, TimerfdGettime),
        SYSCALL(inotify_init, InotifyInit),
        SYSCALL(inotify_init1, InotifyInit1),
        SYSCALL(inotify_add_watch, InotifyAddWatch).Partial("virtual files have no events"),
        SYSCALL(inotify_rm_watch, InotifyRmWatch),
    });

}  // namespace
}  // namespace kvmsbx
