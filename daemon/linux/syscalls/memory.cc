#include <linux/falloc.h>
#include <sys/mman.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/file.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"
#include "vcpu/guest/abi.h"
#include "vcpu/x86.h"

namespace kvmsbx {
namespace {

constexpr int kProtSem = 8;
constexpr int kKnownMapFlags = MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN |
                               MAP_DENYWRITE | MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE |
                               MAP_POPULATE | MAP_NONBLOCK | MAP_STACK | MAP_HUGETLB;
// Linux refuses one promise of more memory than the machine has, whatever a cgroup allows.
constexpr uint64_t kLargestPromise = uint64_t{64} << 30;
// More than this at once is too slow for the mailbox thread.
constexpr uint64_t kQuickBytes = uint64_t{32} << 20;

// `wrapped` is the error for a range that passes the end of the address space.
Result<GuestRange> PageRange(GuestAddr start, uint64_t size, int wrapped) {
  if (!IsPageAligned(start)) return Errno{EINVAL};
  if (PageCeil(size) < size || start + PageCeil(size) < start) return Errno{wrapped};
  return GuestRange{start, PageCeil(size)};
}

Result<> CheckGrowth(Task& task, uint64_t size, bool is_data) {
  const Process& process = task.process();
  if (size > vcpu::kUserTop) return Errno{ENOMEM};
  const MemoryUsage usage = task.space().MappedUsage();
  if (usage.mapped_bytes + size > process.Limit(RLIMIT_AS) ||
      (is_data && usage.data_bytes + size > process.Limit(RLIMIT_DATA))) {
    return Errno{ENOMEM};
  }
  return {};
}

Result<> CheckPromise(Task& task, uint64_t size) {
  return size > std::max(kLargestPromise, task.kernel().memory_limit.load()) ? Errno{ENOMEM}
                                                                             : Result<>();
}

Result<> CheckLocking(Task& task, uint64_t more, int over_limit) {
  if (task.credentials().Can(CAP_IPC_LOCK)) return {};
  const rlim_t limit = task.process().Limit(RLIMIT_MEMLOCK);
  if (limit == 0) return Errno{EPERM};
  return more > limit || task.space().MappedUsage().locked_bytes + more > limit ? Errno{over_limit}
                                                                                : Result<>();
}

Result<GuestAddr> Mmap(Task& task, GuestAddr address, uint64_t size, int protection, int flags,
                       int fd, uint64_t offset) {
  if (!IsPageAligned(offset)) return Errno{EINVAL};
  MapRequest request = {.address = address, .size = size, .protection = protection, .flags = flags};
  const bool anonymous = (flags & MAP_ANONYMOUS) != 0;
  if (!anonymous) request.file = TRY(task.files().Get(fd));
  const int type = flags & MAP_TYPE;
  if (size == 0 || type < MAP_SHARED || type > (anonymous ? MAP_PRIVATE : MAP_SHARED_VALIDATE) ||
      ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0 && !IsPageAligned(address))) {
    return Errno{EINVAL};
  }
  if (type == MAP_SHARED_VALIDATE && (flags & ~kKnownMapFlags) != 0) return Errno{EOPNOTSUPP};
  if ((flags & MAP_HUGETLB) != 0) return Errno{anonymous ? ENOMEM : EINVAL};
  const bool is_data = type == MAP_PRIVATE && (protection & PROT_WRITE) != 0;
  TRY(CheckGrowth(task, size, is_data));
  if ((flags & MAP_NORESERVE) == 0 && (is_data || (anonymous && type == MAP_SHARED))) {
    TRY(CheckPromise(task, size));
  }
  const bool locked = (flags & MAP_LOCKED) != 0 || task.space().lock_future_mappings;
  if (locked) TRY(CheckLocking(task, size, EAGAIN));
  if (!anonymous) {
    if (offset > INT64_MAX - PageCeil(size)) return Errno{EOVERFLOW};
    if (!request.file->readable()) return Errno{EACCES};
    request.source = TRY(request.file->Mappable());
    request.offset = offset;
  }
  const bool populate =
      (flags & MAP_LOCKED) != 0 || (flags & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE;
  if (populate && size > kQuickBytes) TRY(task.RequireOwnThread());
  address = TRY(task.space().Map(std::move(request)));
  if (populate) (void)task.space().Populate({address, PageCeil(size)}, std::nullopt);
  return address;
}

Result<> Munmap(Task& task, GuestAddr address, uint64_t size) {
  const GuestRange range = TRY(PageRange(address, size, EINVAL));
  if (size == 0 || range.address + range.size >= vcpu::kCanonicalTop) return Errno{EINVAL};
  return task.space().Unmap(range.address, range.size);
}

Result<> Mprotect(Task& task, GuestAddr address, uint64_t size, int protection) {
  const GuestRange range = TRY(PageRange(address, size, ENOMEM));
  if (size == 0) return {};
  if ((protection & ~(PROT_READ | PROT_WRITE | PROT_EXEC | kProtSem | PROT_GROWSDOWN)) != 0) {
    return Errno{EINVAL};
  }
  return task.space().Protect(range.address, range.size, protection);
}

Result<GuestAddr> Mremap(Task& task, GuestAddr address, uint64_t old_size, uint64_t new_size,
                         int flags, GuestAddr target) {
  const GuestRange old = TRY(PageRange(address, old_size, EINVAL));
  new_size = PageCeil(new_size);
  if ((flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 || new_size == 0 ||
      (flags != 0 && (flags & MREMAP_MAYMOVE) == 0) ||
      ((flags & MREMAP_DONTUNMAP) != 0 && old.size != new_size)) {
    return Errno{EINVAL};
  }
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0) {
    TRY(PageRange(target, new_size, EINVAL));
    if (target + new_size > vcpu::kUserTop ||
        (target < old.address + old.size && old.address < target + new_size)) {
      return Errno{EINVAL};
    }
  }
  if (new_size > old.size) {
    TRY(CheckGrowth(task, new_size - old.size, false));
    TRY(CheckPromise(task, new_size - old.size));
  }
  return task.space().Remap(old, new_size, flags, target);
}

Result<> RemapFilePages(Task& task, GuestAddr address, uint64_t size, int protection,
                        uint64_t page) {
  const GuestRange range = TRY(PageRange(PageFloor(address), PageFloor(size), EINVAL));
  if (protection != 0 || range.size == 0 || page > INT64_MAX / kPageSize) return Errno{EINVAL};
  return task.space().ChangeOffset(range, page * kPageSize);
}

Result<GuestAddr> Brk(Task& task, GuestAddr end) {
  const GuestAddr now = task.space().SetHeapEnd(0);
  if (end > now &&
      !(CheckGrowth(task, end - now, true).ok() && CheckPromise(task, end - now).ok())) {
    return now;
  }
  return task.space().SetHeapEnd(end);
}

// Calls `visit` for each mapping in the range, with no lock held.
Result<> ForEachMapping(Task& task, GuestRange range,
                        absl::FunctionRef<Result<>(const Mapping&)> visit) {
  uint64_t mapped = 0;
  for (const Mapping& mapping : task.space().Mappings(range.address, range.address + range.size)) {
    TRY(visit(mapping));
    mapped += mapping.size();
  }
  return mapped == range.size ? Result<>() : Errno{ENOMEM};
}

Result<> PunchHole(const Mapping& mapping) {
  if (mapping.locked || !mapping.backing) return Errno{EINVAL};
  if (!mapping.shared || mapping.revoked || (mapping.max_protection & PROT_WRITE) == 0)
    return Errno{EACCES};
  TRY(HostResult(fallocate(mapping.host_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                           static_cast<off_t>(mapping.offset),
                           static_cast<off_t>(mapping.size()))));
  return {};
}

Result<> Madvise(Task& task, GuestAddr address, uint64_t size, int advice) {
  const GuestRange range = TRY(PageRange(address, size, EINVAL));
  AddressSpace& space = task.space();
  const auto set = [&](bool Mapping::*flag, bool value) {
    return space.Change(range, [&](Mapping& mapping) -> Result<> {
      if (advice == MADV_WIPEONFORK && mapping.backing) return Errno{EINVAL};
      mapping.*flag = value;
      return {};
    });
  };
  switch (advice) {
    case MADV_FREE:
      TRY(space.Change(
          range, [](Mapping& mapping) { return mapping.backing ? Errno{EINVAL} : Result<>(); }));
      [[fallthrough]];
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
      return space.Discard(range, advice == MADV_DONTNEED_LOCKED);
    case MADV_REMOVE:
      return ForEachMapping(task, range, PunchHole);
    case MADV_DONTFORK:
    case MADV_DOFORK:
      return set(&Mapping::dont_fork, advice == MADV_DONTFORK);
    case MADV_WIPEONFORK:
    case MADV_KEEPONFORK:
      return set(&Mapping::wipe_on_fork, advice == MADV_WIPEONFORK);
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
      return set(&Mapping::no_huge_pages, advice == MADV_NOHUGEPAGE);
    case MADV_POPULATE_READ:
    case MADV_POPULATE_WRITE:
      if (size > kQuickBytes) TRY(task.RequireOwnThread());
      return space.Populate(range, advice == MADV_POPULATE_READ ? Access::kRead : Access::kWrite);
    // Hints that Linux, too, is free to ignore.
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_WILLNEED:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    case MADV_COLD:
    case MADV_PAGEOUT:
    case MADV_MERGEABLE:
    case MADV_UNMERGEABLE:
      return space.Change(range, [](Mapping&) { return Result<>(); });
    default:
      return Errno{EINVAL};
  }
}

Result<> Msync(Task& task, GuestAddr address, uint64_t size, int flags) {
  if ((flags & ~(MS_ASYNC | MS_INVALIDATE | MS_SYNC)) != 0 ||
      ((flags & MS_ASYNC) != 0 && (flags & MS_SYNC) != 0)) {
    return Errno{EINVAL};
  }
  return ForEachMapping(task, TRY(PageRange(address, size, ENOMEM)),
                        [flags](const Mapping& mapping) -> Result<> {
                          if ((flags & MS_INVALIDATE) != 0 && mapping.locked) return Errno{EBUSY};
                          if ((flags & MS_SYNC) != 0 && mapping.shared)
                            TRY(HostResult(fdatasync(mapping.host_fd)));
                          return {};
                        });
}

Result<> Mincore(Task& task, GuestAddr address, uint64_t size, GuestPtr<uint8_t> out) {
  const GuestRange range = TRY(PageRange(address, size, ENOMEM));
  constexpr uint64_t kStep = kPageSize * kPageSize;
  for (uint64_t done = 0; done < range.size; done += kStep) {
    const std::vector<uint8_t> resident =
        TRY(task.space().Residency({address + done, std::min(kStep, range.size - done)}));
    TRY(task.memory().WriteArray(out + done / kPageSize, std::span(resident)));
  }
  return {};
}

Result<> SetLocked(Task& task, GuestRange range, bool locked) {
  return task.space().Change(range, [locked](Mapping& mapping) {
    mapping.locked = locked;
    return Result<>();
  });
}

Result<GuestRange> PagesAround(GuestAddr address, uint64_t size) {
  return PageRange(PageFloor(address), size + address % kPageSize, EINVAL);
}

Result<> Mlock2(Task& task, GuestAddr address, uint64_t size, unsigned flags) {
  if ((flags & ~unsigned{MLOCK_ONFAULT}) != 0) return Errno{EINVAL};
  const GuestRange range = TRY(PagesAround(address, size));
  const uint64_t already =
      task.space().Usage(range.address, range.address + range.size).locked_bytes;
  TRY(CheckLocking(task, range.size - already, ENOMEM));
  TRY(SetLocked(task, range, true));
  return flags == 0 ? task.space().Populate(range, std::nullopt) : Result<>();
}

Result<> Mlock(Task& task, GuestAddr address, uint64_t size) {
  return Mlock2(task, address, size, 0);
}

Result<> Munlock(Task& task, GuestAddr address, uint64_t size) {
  return SetLocked(task, TRY(PagesAround(address, size)), false);
}

void SetAllLocked(Task& task, bool locked) {
  for (const Mapping& mapping : task.space().Mappings()) {
    (void)SetLocked(task, {mapping.start, mapping.size()}, locked);
  }
}

Result<> Mlockall(Task& task, int flags) {
  if ((flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) != 0 || (flags & ~MCL_ONFAULT) == 0) {
    return Errno{EINVAL};
  }
  const MemoryUsage usage = task.space().MappedUsage();
  const bool current = (flags & MCL_CURRENT) != 0;
  TRY(CheckLocking(task, current ? usage.mapped_bytes - usage.locked_bytes : 0, ENOMEM));
  task.space().lock_future_mappings = (flags & MCL_FUTURE) != 0;
  if (current) SetAllLocked(task, true);
  return {};
}

Result<> Munlockall(Task& task) {
  task.space().lock_future_mappings = false;
  SetAllLocked(task, false);
  return {};
}

constexpr char kNotPinned[] =
    "locks are recorded and limited, but the host may still swap the pages";

const SyscallFamily kFamily(
    "Memory",
    {
        SYSCALL(mmap, Mmap).Partial("there are no MAP_HUGETLB pages"),
        SYSCALL(munmap, Munmap),
        SYSCALL(mprotect, Mprotect),
        SYSCALL(mremap, Mremap),
        SYSCALL(brk, Brk),
        SYSCALL(madvise, Madvise).Partial("MADV_FREE frees at once; no MADV_COLLAPSE or poisoning"),
        SYSCALL(msync, Msync).OwnThread(),
        SYSCALL(mincore, Mincore).Partial("pages prepared ahead of use count as resident"),
        SYSCALL(mlock, Mlock).Partial(kNotPinned),
        SYSCALL(mlock2, Mlock2).Partial(kNotPinned),
        SYSCALL(munlock, Munlock),
        SYSCALL(mlockall, Mlockall).Partial(kNotPinned),
        SYSCALL(munlockall, Munlockall),
        SYSCALL(remap_file_pages, RemapFilePages),
        REFUSED(process_madvise, ENOSYS, "the host manages the sandbox's memory"),
        REFUSED(process_mrelease, ENOSYS, "a killed process frees its memory at once"),
    });

}  // namespace
}  // namespace kvmsbx
