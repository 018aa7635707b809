// Host files in guest-physical space. All the processes that map a file see it through the same
// 2 MiB windows onto the host's page cache, so fork and exec need no new host mapping.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sys/types.h>

#include <deque>
#include <memory>
#include <tuple>

#include "base/unique_fd.h"
#include "vcpu/physical_memory.h"

namespace kvmsbx {

class MappedFile {
 public:
  MappedFile(vcpu::PhysicalMemory& memory, dev_t device, ino_t inode, bool writable)
      : memory_(memory), device_(device), inode_(inode), writable_(writable) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  dev_t device() const { return device_; }
  ino_t inode() const { return inode_; }
  bool writable() const { return writable_; }
  // Such a file is worth keeping ready, and the guest cannot delete it to get its space back.
  bool on_read_only_mount() const { return on_read_only_mount_; }
  // Only memory that is no file of the guest's has an fd of its own.
  int own_fd() const { return own_fd_.get(); }

  // The page at `offset`. The rest of its window follows it. `fd` is any open fd of this file.
  Result<vcpu::PhysAddr> Frame(int fd, uint64_t offset);

 private:
  friend class MappedFiles;

  vcpu::PhysicalMemory& memory_;
  const dev_t device_;
  const ino_t inode_;
  const bool writable_;
  bool on_read_only_mount_ = false;
  UniqueFd own_fd_;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, vcpu::PhysAddr> windows_ ABSL_GUARDED_BY(mutex_);
};

class MappedFiles {
 public:
  explicit MappedFiles(vcpu::PhysicalMemory& memory) : memory_(memory) {}

  Result<std::shared_ptr<MappedFile>> Open(int fd, bool writable);
  // Shared anonymous memory.
  Result<std::shared_ptr<MappedFile>> CreateZeros(uint64_t size);

 private:
  vcpu::PhysicalMemory& memory_;
  absl::Mutex mutex_;
  // A window keeps its inode alive, so a live entry never stands for another file.
  absl::flat_hash_map<std::tuple<dev_t, ino_t, bool>, std::weak_ptr<MappedFile>> open_
      ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
  // Programs and libraries that are likely to be run again.
  std::deque<std::shared_ptr<MappedFile>> kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
