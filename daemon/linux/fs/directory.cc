#include "daemon/linux/fs/directory.h"

#include <dirent.h>

#include <algorithm>

#include "daemon/linux/fs/lookup.h"
#include "daemon/linux/fs/view.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxBatch = 32768;

bool IsPlainHostDirectory(const Location& location) {
  return location.fd && (!location.junction || location.junction->children.empty());
}

}  // namespace

Result<off_t> Directory::Seek(Task&, off_t offset, int whence) {
  if (IsPlainHostDirectory(location())) return HostResult(lseek(host_fd(), offset, whence));
  absl::MutexLock lock(&mutex_);
  if (whence > SEEK_CUR ||
      (whence == SEEK_CUR && __builtin_add_overflow(offset, position_, &offset)) || offset < 0) {
    return Errno{EINVAL};
  }
  position_ = offset;
  return offset;
}

Result<bool> Directory::ReadFromHost(Task& task, size_t size_hint, EntrySink sink) {
  alignas(dirent64) char batch[kMaxBatch];
  const size_t size = TRY(HostResult(getdents64(host_fd(), batch, std::min(size_hint, kMaxBatch))));
  const bool has_devices = OwnershipOf(task).has_devices();
  std::optional<off_t> taken;
  for (size_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(batch + at);
    // A guest's device node is a regular file on the host. Whoever needs its type will ask stat.
    const int type = has_devices && entry->d_type == DT_REG ? int{DT_UNKNOWN} : entry->d_type;
    if (!sink(entry->d_name, entry->d_ino, type, entry->d_off)) {
      if (taken) TRY(HostResult(lseek(host_fd(), *taken, SEEK_SET)));
      break;
    }
    taken = entry->d_off;
    at += entry->d_reclen;
  }
  return size > 0;
}

Result<std::vector<DirectoryEntry>> Directory::ListWithRules(Task& task, const Location& location) {
  std::vector<DirectoryEntry> entries;
  if (location.node) {
    const ino_t self = TRY(Stat(task)).st_ino;
    entries = TRY(location.node->List(task));
    entries.insert(entries.begin(), {{".", self, DT_DIR}, {"..", self, DT_DIR}});
  } else {
    TRY(HostResult(lseek(host_fd(), 0, SEEK_SET)));
    const auto keep = [&](std::string_view name, ino_t inode, int type, off_t) {
      entries.push_back({std::string(name), inode, type});
      return true;
    };
    while (TRY(ReadFromHost(task, kMaxBatch, keep))) continue;
  }
  if (!location.junction) return entries;

  std::erase_if(entries,
                [&](const DirectoryEntry& entry) { return location.junction->Child(entry.name); });
  const auto own = static_cast<ptrdiff_t>(entries.size());
  for (const auto& [name, junction] : location.junction->children) {
    const Result<Location> child = LookupChild(task, location, name);
    const Result<Inode> inode = child.ok() ? Inspect(task, *child) : child.error();
    if (inode.ok())
      entries.push_back({name, inode->status.st_ino, static_cast<int>(IFTODT(inode->type()))});
  }
  std::sort(entries.begin() + own, entries.end(),
            [](const DirectoryEntry& a, const DirectoryEntry& b) { return a.name < b.name; });
  return entries;
}

Result<> Directory::ReadDirectory(Task& task, size_t size_hint, EntrySink sink) {
  const Location place = location();
  if (IsPlainHostDirectory(place)) {
    TRY(ReadFromHost(task, size_hint, sink));
    return {};
  }
  absl::MutexLock lock(&mutex_);
  if (position_ == 0 || !entries_) entries_ = TRY(ListWithRules(task, place));
  for (; static_cast<size_t>(position_) < entries_->size(); ++position_) {
    const DirectoryEntry& entry = (*entries_)[position_];
    if (!sink(entry.name, entry.inode, entry.type, position_ + 1)) break;
  }
  return {};
}

}  // namespace kvmsbx
