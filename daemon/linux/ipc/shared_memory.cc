// A segment is a host memfd. Each shmat maps a File of its own, and as every mapping holds a
// reference to its file, those references count the attachments through fork, exec and exit.
#include <absl/strings/str_format.h>
#include <sys/mman.h>

#include "daemon/linux/fs/file.h"
#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/ipc/system_v.h"
#include "daemon/linux/ipc/table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx::ipc {
namespace {

constexpr uint64_t kBlockBytes = 512;

class Attachment final : public File {
 public:
  Attachment(int id, key_t key, uint64_t size, std::shared_ptr<const UniqueFd> memory)
      : File(O_RDWR), id_(id), key_(key), size_(size), memory_(std::move(memory)) {}

  int id() const { return id_; }
  std::string Name() const override { return absl::StrFormat("/SYSV%08x (deleted)", key_); }
  Result<FileStatus> Stat(Task&) override {
    return FileStatus{.st_dev = 1,
                      .st_ino = static_cast<ino_t>(id_),
                      .st_mode = S_IFREG | S_IRUSR | S_IWUSR,
                      .st_size = static_cast<off_t>(size_)};
  }

 private:
  const int id_;
  const key_t key_;
  const uint64_t size_;
  const std::shared_ptr<const UniqueFd> memory_;
};

struct Segment : Object {
  shmid_ds Status() const {
    shmid_ds now = status;
    now.shm_perm = permissions;
    now.shm_ctime = change_time;
    for (const auto& one : attachments) now.shm_nattch += static_cast<shmatt_t>(one.use_count());
    return now;
  }

  uint64_t ResidentBytes() const {
    struct stat host = {};
    if (const auto fd = memory.lock()) fstat(fd->get(), &host);
    return static_cast<uint64_t>(host.st_blocks) * kBlockBytes;
  }

  shmid_ds status = {};
  // After IPC_RMID, only the attachments keep the memory.
  std::shared_ptr<const UniqueFd> kept;
  std::weak_ptr<const UniqueFd> memory;
  std::vector<std::weak_ptr<Attachment>> attachments;
};

struct Segments {
  Table<Segment> table{kShmMni};
  std::vector<std::shared_ptr<Segment>> doomed;
};

// First drops the removed segments that have lost their last attachment.
Segments& segments() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  static Segments& all = *new Segments;
  std::erase_if(all.doomed, [](const std::shared_ptr<Segment>& segment) {
    if (!segment->memory.expired()) return false;
    all.table.Remove(*segment);
    return true;
  });
  return all;
}

Result<std::shared_ptr<Object>> NewSegment(Task& task, size_t size, int flags) {
  if (size == 0 || size > kShmMax) return Errno{EINVAL};
  if (flags & SHM_HUGETLB) return Errno{ENOMEM};
  if (size > task.kernel().memory_limit && !(flags & SHM_NORESERVE)) return Errno{ENOMEM};
  UniqueFd memory = TRY(HostFd(memfd_create("shm", MFD_CLOEXEC)));
  TRY(HostResult(ftruncate(memory.get(), static_cast<off_t>(PageCeil(size)))));
  auto segment = std::make_shared<Segment>();
  segment->memory = segment->kept = std::make_shared<UniqueFd>(std::move(memory));
  segment->status.shm_segsz = size;
  segment->status.shm_cpid = task.pid();
  return segment;
}

Result<int> WriteUsage(Task& task, GuestPtr<shm_info> out) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  const Table<Segment>& table = segments().table;
  shm_info usage = {.used_ids = table.size()};
  table.ForEach([&](Segment& segment) {
    usage.shm_tot += PageCeil(segment.status.shm_segsz) / kPageSize;
    usage.shm_rss += segment.ResidentBytes() / kPageSize;
  });
  TRY(task.memory().Write(out, usage));
  return table.highest_index();
}

}  // namespace

Result<int> GetSegment(Task& task, key_t key, size_t size, int flags) {
  absl::MutexLock lock(&mutex);
  return segments().table.Get(
      task.credentials(), key, flags,
      [&](const Object& old) { return static_cast<const Segment&>(old).status.shm_segsz >= size; },
      [&] { return NewSegment(task, size, flags); });
}

Result<GuestAddr> AttachSegment(Task& task, int id, GuestAddr address, int flags) {
  const bool placed = address != 0;
  if (flags & SHM_RND) address = PageFloor(address);
  if (!IsPageAligned(address) || (address == 0 && (flags & SHM_REMAP))) return Errno{EINVAL};
  const bool writable = !(flags & SHM_RDONLY);
  const bool executable = (flags & SHM_EXEC) != 0;
  const int placement = !placed ? 0 : flags & SHM_REMAP ? MAP_FIXED : MAP_FIXED_NOREPLACE;

  absl::MutexLock lock(&mutex);
  const auto segment = TRY(segments().table.Find(
      id, task.credentials(), kRead | (writable ? kWrite : 0) | (executable ? kExecute : 0)));
  const std::shared_ptr<const UniqueFd> memory = segment->memory.lock();
  if (!memory) return Errno{EIDRM};
  const uint64_t size = PageCeil(segment->status.shm_segsz);
  const auto attachment =
      std::make_shared<Attachment>(id, segment->permissions.__key, size, memory);
  const Result<GuestAddr> start = task.space().Map(
      {.address = address,
       .size = size,
       .protection = PROT_READ | (writable ? PROT_WRITE : 0) | (executable ? PROT_EXEC : 0),
       .flags = MAP_SHARED | placement,
       .file = attachment,
       .source = {memory->get(), writable}});
  if (!start.ok()) return start.Is(EEXIST) ? Errno{EINVAL} : start.error();
  std::erase_if(segment->attachments, [](const auto& old) { return old.expired(); });
  segment->attachments.push_back(attachment);
  segment->status.shm_atime = Now();
  segment->status.shm_lpid = task.pid();
  return start;
}

Result<> DetachSegment(Task& task, GuestAddr address) {
  if (!IsPageAligned(address)) return Errno{EINVAL};
  // mprotect and munmap may have left it in pieces.
  std::shared_ptr<Attachment> found;
  for (const Mapping& piece : task.space().Mappings(address)) {
    const auto attachment = std::dynamic_pointer_cast<Attachment>(piece.file);
    if (!attachment || piece.start - address != piece.offset) continue;
    if (!found) found = attachment;
    if (attachment == found) TRY(task.space().Unmap(piece.start, piece.size()));
  }
  if (!found) return Errno{EINVAL};
  absl::MutexLock lock(&mutex);
  const auto segment = TRY(segments().table.Find(found->id()));
  segment->status.shm_dtime = Now();
  segment->status.shm_lpid = task.pid();
  return {};
}

Result<int> ControlSegment(Task& task, int id, int command, GuestPtr<shmid_ds> buffer) {
  if (id < 0) return Errno{EINVAL};
  const Credentials& caller = task.credentials();
  absl::MutexLock lock(&mutex);
  Segments& all = segments();
  switch (command) {
    case IPC_INFO:
      TRY(task.memory().Write(buffer.As<shminfo>(), {kShmMax, 1, kShmMni, kShmMni, kShmAll}));
      return all.table.highest_index();
    case SHM_INFO:
      return WriteUsage(task, buffer.As<shm_info>());
    case SHM_STAT:
    case SHM_STAT_ANY:
      id = TRY(all.table.IdAt(id));
      [[fallthrough]];
    case IPC_STAT: {
      const auto segment = TRY(all.table.Find(id, caller, command == SHM_STAT_ANY ? 0 : kRead));
      TRY(task.memory().Write(buffer, segment->Status()));
      return command == IPC_STAT ? 0 : id;
    }
    case IPC_SET: {
      const shmid_ds wanted = TRY(task.memory().Read(buffer));
      TRY(TRY(all.table.FindOwned(id, caller, CAP_SYS_ADMIN))->SetPermissions(wanted.shm_perm));
      return 0;
    }
    case IPC_RMID: {
      const auto segment = TRY(all.table.FindOwned(id, caller, CAP_SYS_ADMIN));
      if (std::exchange(segment->kept, nullptr)) all.doomed.push_back(segment);
      segment->permissions.mode |= SHM_DEST;
      all.table.Hide(*segment);
      return 0;
    }
    case SHM_LOCK:
    case SHM_UNLOCK: {
      mode_t& mode = TRY(all.table.FindOwned(id, caller, CAP_IPC_LOCK))->permissions.mode;
      mode = command == SHM_LOCK ? mode | SHM_LOCKED : mode & ~mode_t{SHM_LOCKED};
      return 0;
    }
    default:
      return Errno{EINVAL};
  }
}

std::string ListSegments() {
  std::string text =
      "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid"
      "      atime      dtime      ctime                   rss                  swap\n";
  absl::MutexLock lock(&mutex);
  segments().table.ForEach([&](Segment& segment) {
    const shmid_ds status = segment.Status();
    const ipc_perm& owner = status.shm_perm;
    absl::StrAppendFormat(
        &text, "%10d %10d  %4o %21u %5u %5u  %5u %5u %5u %5u %5u %10u %10u %10u %21u %21u\n",
        owner.__key, segment.id, owner.mode, status.shm_segsz, status.shm_cpid, status.shm_lpid,
        status.shm_nattch, owner.uid, owner.gid, owner.cuid, owner.cgid, status.shm_atime,
        status.shm_dtime, status.shm_ctime, segment.ResidentBytes(), 0);
  });
  return text;
}

}  // namespace kvmsbx::ipc
