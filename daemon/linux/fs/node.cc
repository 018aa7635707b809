#include "daemon/linux/fs/node.h"

#include <linux/magic.h>

namespace kvmsbx {

long Node::FilesystemType() const { return TMPFS_MAGIC; }
Result<> Node::SetAttributes(Task&, mode_t, uid_t, gid_t) { return Errno{EPERM}; }
Result<std::shared_ptr<Node>> Node::Lookup(Task&, std::string_view) { return Errno{ENOENT}; }
Result<std::vector<DirectoryEntry>> Node::List(Task&) { return std::vector<DirectoryEntry>(); }
Result<std::string> Node::ReadLink(Task&) { return Errno{EINVAL}; }
Result<std::shared_ptr<File>> Node::LinkedFile(Task&) { return std::shared_ptr<File>(); }
Result<std::shared_ptr<File>> Node::Open(Task&, int) { return Errno{ENXIO}; }

FileStatus VirtualStatus(dev_t device, ino_t inode, mode_t mode) {
  static const timespec kStart = ToTimespec(RealtimeNow());
  FileStatus status = {};
  status.st_dev = device;
  status.st_ino = inode;
  status.st_mode = mode;
  status.st_nlink = 1;
  status.st_blksize = kPageSize;
  status.st_atim = status.st_mtim = status.st_ctim = kStart;
  return status;
}

Result<size_t> GeneratedFile::ReadText(Task& task, const IoBuffer& buffer, off_t offset) {
  if (!generate_) return Errno{EINVAL};
  if (offset == 0 || !text_) text_ = TRY(generate_(task));
  const size_t start = std::min<size_t>(offset, text_->size());
  return buffer.Fill(text_->data() + start, text_->size() - start);
}

Result<size_t> GeneratedFile::Read(Task& task, const IoBuffer& buffer) {
  absl::MutexLock lock(&mutex_);
  const size_t size = TRY(ReadText(task, buffer, position_));
  position_ += static_cast<off_t>(size);
  return size;
}

Result<size_t> GeneratedFile::ReadAt(Task& task, const IoBuffer& buffer, off_t offset) {
  absl::MutexLock lock(&mutex_);
  return ReadText(task, buffer, offset);
}

Result<size_t> GeneratedFile::Write(Task& task, const IoBuffer& buffer) {
  if (!store_) return Errno{EIO};
  std::string text(std::min<size_t>(buffer.size(), kPageSize), '\0');
  TRY(buffer.Take(text.data(), text.size()));
  TRY(store_(task, text));
  return text.size();
}

Result<size_t> GeneratedFile::WriteAt(Task& task, const IoBuffer& buffer, off_t) {
  return Write(task, buffer);
}

Result<off_t> GeneratedFile::Seek(Task& task, off_t offset, int whence) {
  if (whence > SEEK_END) return Errno{EINVAL};
  off_t base = whence == SEEK_END ? TRY(Stat(task)).st_size : 0;
  absl::MutexLock lock(&mutex_);
  if (whence == SEEK_CUR) base = position_;
  if (__builtin_add_overflow(base, offset, &offset) || offset < 0) return Errno{EINVAL};
  position_ = offset;
  return offset;
}

}  // namespace kvmsbx
