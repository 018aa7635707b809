#include "daemon/linux/memory/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

namespace kvmsbx {
namespace {

constexpr size_t kMaxKept = 128;

bool OnReadOnlyMount(int fd) {
  struct statfs status;
  return fstatfs(fd, &status) == 0 && (status.f_flags & ST_RDONLY) != 0;
}

}  // namespace

MappedFile::~MappedFile() {
  for (const auto& [offset, block] : windows_) memory_.UnmapFile(block);
}

Result<vcpu::PhysAddr> MappedFile::Frame(int fd, uint64_t offset) {
  const uint64_t window = offset & -vcpu::kBlockBytes;
  absl::MutexLock lock(&mutex_);
  auto found = windows_.find(window);
  if (found == windows_.end()) {
    found = windows_.emplace(window, TRY(memory_.MapFile(fd, window, writable_))).first;
  }
  return found->second + (offset - window);
}

Result<std::shared_ptr<MappedFile>> MappedFiles::Open(int fd, bool writable) {
  struct stat status;
  TRY(HostResult(fstat(fd, &status)));
  absl::MutexLock lock(&mutex_);
  if (open_.size() >= sweep_at_) {
    absl::erase_if(open_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * open_.size() + kMaxKept;
  }
  std::weak_ptr<MappedFile>& entry = open_[{status.st_dev, status.st_ino, writable}];
  if (std::shared_ptr<MappedFile> file = entry.lock()) return file;

  auto file = std::make_shared<MappedFile>(memory_, status.st_dev, status.st_ino, writable);
  TRY(file->Frame(fd, 0));  // The host says now whether the file can be mapped so.
  entry = file;
  file->on_read_only_mount_ = OnReadOnlyMount(fd);
  if (file->on_read_only_mount_) kept_.push_back(file);
  if (kept_.size() > kMaxKept) kept_.pop_front();
  return file;
}

Result<std::shared_ptr<MappedFile>> MappedFiles::CreateZeros(uint64_t size) {
  UniqueFd fd(memfd_create("shared", MFD_CLOEXEC));
  if (!fd.valid() || ftruncate(fd.get(), static_cast<off_t>(size)) != 0) return Errno{ENOMEM};
  std::shared_ptr<MappedFile> file = TRY(Open(fd.get(), true));
  file->own_fd_ = std::move(fd);
  return file;
}

}  // namespace kvmsbx
