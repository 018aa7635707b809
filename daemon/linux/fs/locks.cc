#include "daemon/linux/fs/locks.h"

#include <absl/cleanup/cleanup.h>
#include <sys/file.h>

#include <algorithm>
#include <limits>
#include <map>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr off_t kEndOfFile = std::numeric_limits<off_t>::max();
constexpr size_t kMaxLocksPerFile = 65536;
constexpr int kMaxDeadlockDepth = 64;
// The host has no event for the release of a lock that is held outside the sandbox.
constexpr Nanos kOutsideHolderInterval = 10 * kMillisecond;

struct Lock {
  bool Overlaps(const Lock& other) const { return first <= other.last && other.first <= last; }
  LockRequest ToRequest() const {
    return {.l_type = static_cast<short>(type),
            .l_whence = SEEK_SET,
            .l_start = first,
            .l_len = last == kEndOfFile ? 0 : last - first + 1,
            .l_pid = pid};
  }

  const void* owner = nullptr;
  int type = F_UNLCK;
  off_t first = 0;
  off_t last = kEndOfFile;
  pid_t pid = -1;  // Set for POSIX locks alone.
};

struct LockedFile {
  std::vector<Lock> locks;  // In order of `first`.
  // Holds the union of the record locks on the host. Invalid if no one outside can see the file.
  UniqueFd mirror;
};

// flock and record locks do not see each other.
struct Key {
  auto operator<=>(const Key&) const = default;

  FileId id;
  bool whole = false;
};

struct Waiter {
  Key key;
  Lock wanted;
};

ABSL_CONST_INIT absl::Mutex locks_mutex(absl::kConstInit);
auto& locked_files ABSL_GUARDED_BY(locks_mutex) = *new std::map<Key, LockedFile>;
auto& waiters ABSL_GUARDED_BY(locks_mutex) = *new std::map<const Task*, Waiter>;
std::atomic<bool> any_locked = false;
WaitQueue& released = *new WaitQueue;

// Only regular files are matched by inode, since closing must find the key with no host call.
Key RecordKey(const File& file) {
  if (const auto* host = dynamic_cast<const HostFile*>(&file)) return {host->id()};
  return {{.inode = reinterpret_cast<uintptr_t>(&file)}};
}

const Lock* FindConflict(const Key& key, const Lock& wanted)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(locks_mutex) {
  const auto found = locked_files.find(key);
  if (found == locked_files.end() || wanted.type == F_UNLCK) return nullptr;
  for (const Lock& lock : found->second.locks) {
    if (lock.owner != wanted.owner && lock.Overlaps(wanted) &&
        (lock.type == F_WRLCK || wanted.type == F_WRLCK)) {
      return &lock;
    }
  }
  return nullptr;
}

bool WouldDeadlock(const Lock& wanted, const Lock* blocker)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(locks_mutex) {
  for (int depth = 0; blocker && depth < kMaxDeadlockDepth; ++depth) {
    if (blocker->owner == wanted.owner) return true;
    const auto waiter = std::find_if(waiters.begin(), waiters.end(), [&](const auto& entry) {
      return entry.second.wanted.owner == blocker->owner;
    });
    if (waiter == waiters.end()) break;
    blocker = FindConflict(waiter->second.key, waiter->second.wanted);
  }
  return false;
}

Result<> Mirror(const LockedFile& file, Lock lock) {
  if (!file.mirror.valid()) return {};
  lock.pid = 0;
  LockRequest request = lock.ToRequest();
  TRY(HostResult(fcntl(file.mirror.get(), F_OFD_SETLK, &request)));
  return {};
}

// Unlocks on the host the parts of `range` that no guest holds any more.
void MirrorRelease(const LockedFile& file, const Lock& range) {
  Lock gap = {.first = range.first};
  for (const Lock& lock : file.locks) {
    if (!lock.Overlaps(range)) continue;
    gap.last = lock.first - 1;
    if (gap.first <= gap.last) (void)Mirror(file, gap);
    if (lock.last >= range.last) return;
    gap.first = std::max(gap.first, lock.last + 1);
  }
  gap.last = range.last;
  (void)Mirror(file, gap);
}

// Makes `wanted` what its owner holds in that range, splitting and merging as POSIX says.
void Record(LockedFile& file, Lock wanted) {
  std::vector<Lock> kept;
  for (const Lock& lock : file.locks) {
    const bool touches = lock.first - 1 <= wanted.last && wanted.first - 1 <= lock.last;
    if (lock.owner == wanted.owner && lock.type == wanted.type && touches) {
      wanted.first = std::min(wanted.first, lock.first);
      wanted.last = std::max(wanted.last, lock.last);
    } else if (lock.owner == wanted.owner && lock.Overlaps(wanted)) {
      if (lock.first < wanted.first) kept.emplace_back(lock).last = wanted.first - 1;
      if (lock.last > wanted.last) kept.emplace_back(lock).first = wanted.last + 1;
    } else {
      kept.push_back(lock);
    }
  }
  if (wanted.type != F_UNLCK) kept.push_back(wanted);
  std::stable_sort(kept.begin(), kept.end(),
                   [](const Lock& a, const Lock& b) { return a.first < b.first; });
  file.locks = std::move(kept);
  if (wanted.type == F_UNLCK) MirrorRelease(file, wanted);
  if (wanted.type != F_WRLCK) released.NotifyAll();
}

LockedFile& Entry(const Key& key, File& file) ABSL_EXCLUSIVE_LOCKS_REQUIRED(locks_mutex) {
  any_locked = true;
  FileHooks::Set(file, FileHooks::kLocks);
  LockedFile& entry = locked_files[key];
  if (key.whole || entry.mirror.valid() || !dynamic_cast<HostFile*>(&file)) return entry;
  const std::shared_ptr<const Mount> mount = file.location().mount;
  if (!mount || mount->scratch) return entry;
  for (const int mode : {O_RDWR, file.flags() & O_ACCMODE}) {
    Result<UniqueFd> mirror = ReopenHost(file.host_fd(), mode | O_NONBLOCK);
    if (!mirror.ok()) continue;
    entry.mirror = *std::move(mirror);
    break;
  }
  return entry;
}

// EAGAIN if someone outside the sandbox is in the way.
Result<> TakeOnHost(const Key& key, const LockedFile& entry, const File& file, const Lock& wanted) {
  Result<> taken;
  if (!key.whole) {
    if (wanted.type != F_UNLCK) taken = Mirror(entry, wanted);
  } else if (FileHooks::Has(file, FileHooks::kListed) && file.host_fd() >= 0) {
    const int how = wanted.type == F_UNLCK ? LOCK_UN : wanted.type == F_RDLCK ? LOCK_SH : LOCK_EX;
    taken = HostResult(flock(file.host_fd(), how | LOCK_NB)).error();
  }
  // Where the host cannot lock at all, the lock still holds among guests.
  return taken.Is(EAGAIN) ? taken : Result<>();
}

Result<> Acquire(Task& task, const Key& key, File& file, const Lock& wanted, bool wait) {
  const WaitQueue::Entry entry(released, task);
  const absl::Cleanup stop_waiting = [&] {
    absl::MutexLock lock(&locks_mutex);
    waiters.erase(&task);
  };
  while (true) {
    Deadline retry;
    {
      absl::MutexLock lock(&locks_mutex);
      if (const Lock* blocker = FindConflict(key, wanted)) {
        if (wait && wanted.pid > 0) {
          if (WouldDeadlock(wanted, blocker)) return Errno{EDEADLK};
          waiters[&task] = {key, wanted};
        }
      } else {
        LockedFile& locked = Entry(key, file);
        if (locked.locks.size() >= kMaxLocksPerFile && wanted.last != kEndOfFile)
          return Errno{ENOLCK};
        if (TakeOnHost(key, locked, file, wanted).ok()) {
          Record(locked, wanted);
          return {};
        }
        retry = Deadline::After(kOutsideHolderInterval);
      }
    }
    if (!wait) return Errno{EAGAIN};
    const Result<> woken = task.Block(retry);
    if (!woken.Is(ETIMEDOUT)) TRY(woken);
  }
}

Result<Lock> Parse(Task& task, File& file, const LockRequest& request, bool by_file) {
  Lock lock = {.owner = by_file ? static_cast<const void*>(&file) : &task.files(),
               .type = request.l_type,
               .pid = by_file ? -1 : task.pid()};
  if (request.l_whence == SEEK_CUR) {
    lock.first = file.Seek(task, 0, SEEK_CUR).value_or(0);
  } else if (request.l_whence == SEEK_END) {
    lock.first = TRY(file.Stat(task)).st_size;
  } else if (request.l_whence != SEEK_SET) {
    return Errno{EINVAL};
  }
  if (__builtin_add_overflow(lock.first, request.l_start, &lock.first)) return Errno{EOVERFLOW};
  if (lock.first < 0) return Errno{EINVAL};
  if (request.l_len > 0) {
    if (__builtin_add_overflow(lock.first, request.l_len - 1, &lock.last)) return Errno{EOVERFLOW};
  } else if (request.l_len < 0) {
    lock.last = lock.first - 1;
    lock.first += request.l_len;
  }
  if (lock.first < 0 || (by_file && request.l_pid != 0)) return Errno{EINVAL};
  if (lock.type != F_RDLCK && lock.type != F_WRLCK && lock.type != F_UNLCK) return Errno{EINVAL};
  return lock;
}

// Gives the next entry.
auto Release(std::map<Key, LockedFile>::iterator entry, const void* owner)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(locks_mutex) {
  std::vector<Lock>& locks = entry->second.locks;
  if (std::any_of(locks.begin(), locks.end(),
                  [&](const Lock& lock) { return lock.owner == owner; })) {
    Record(entry->second, {.owner = owner});
  }
  entry = locks.empty() ? locked_files.erase(entry) : std::next(entry);
  any_locked = !locked_files.empty();
  return entry;
}

}  // namespace

Result<> LockWholeFile(Task& task, File& file, int type, bool wait) {
  const Key key = {FileId::Of(TRY(file.Stat(task))), true};
  const Lock wanted = {.owner = &file, .type = type};
  const Result<> taken = Acquire(task, key, file, wanted, false);
  if (!taken.Is(EAGAIN)) return taken;
  // As on Linux, a conversion that cannot go through at once gives up the old lock.
  TRY(Acquire(task, key, file, {.owner = &file}, false));
  return Acquire(task, key, file, wanted, wait);
}

Result<> LockRange(Task& task, File& file, const LockRequest& request, bool by_file, bool wait) {
  const Lock wanted = TRY(Parse(task, file, request, by_file));
  if ((wanted.type == F_RDLCK && !file.readable()) ||
      (wanted.type == F_WRLCK && !file.writable())) {
    return Errno{EBADF};
  }
  return Acquire(task, RecordKey(file), file, wanted, wait);
}

Result<LockRequest> TestRange(Task& task, File& file, LockRequest request, bool by_file) {
  if (request.l_type == F_UNLCK) return Errno{EINVAL};
  Lock wanted = TRY(Parse(task, file, request, by_file));
  const Key key = RecordKey(file);
  absl::MutexLock lock(&locks_mutex);
  if (const Lock* blocker = FindConflict(key, wanted)) return blocker->ToRequest();
  wanted.pid = 0;
  LockRequest outside = wanted.ToRequest();
  const UniqueFd& mirror = Entry(key, file).mirror;
  if (mirror.valid() && fcntl(mirror.get(), F_OFD_GETLK, &outside) == 0 &&
      outside.l_type != F_UNLCK) {
    outside.l_pid = 0;  // As for a holder in another pid namespace.
    return outside;
  }
  request.l_type = F_UNLCK;
  return request;
}

void ReleaseRecordLocks(const File& file, const FdTable& table) {
  if (!any_locked || file.path_only()) return;
  absl::MutexLock lock(&locks_mutex);
  const auto found = locked_files.find(RecordKey(file));
  if (found != locked_files.end()) Release(found, &table);
}

void ReleaseFileLocks(const File& file) {
  absl::MutexLock lock(&locks_mutex);
  for (auto entry = locked_files.begin(); entry != locked_files.end();)
    entry = Release(entry, &file);
}

void ReleaseRevokedLocks(const File& file) {
  FileStatus status;
  if (!any_locked || fstat(file.host_fd(), &status) != 0) return;
  ReleaseFileLocks(file);
  absl::MutexLock lock(&locks_mutex);
  const auto found = locked_files.find({FileId::Of(status)});
  if (found != locked_files.end()) found->second.mirror.Reset();
}

}  // namespace kvmsbx
