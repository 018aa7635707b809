// A regular file of the host, or a memfd.
#pragma once

#include <optional>
#include <string>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

// The flags of a guest's open() that the host is given too.
inline constexpr int kHostOpenFlags = O_ACCMODE | O_APPEND | O_DIRECT | O_SYNC | O_NOATIME;
// O_LARGEFILE, which glibc defines as 0 here but the kernel reports.
inline constexpr int kLargeFile = 0100000;

class HostFile : public File {
 public:
  // `name` is for a file with no place in the view.
  HostFile(int flags, UniqueFd fd, FileId id, std::string name = {})
      : File(flags | kLargeFile, std::move(fd)), id_(id), name_(std::move(name)) {}
  ~HostFile() override;

  static Result<std::shared_ptr<File>> CreateInMemory(const std::string& name, unsigned flags);

  FileId id() const { return id_; }
  // While this file is open, no guest can open the same object for writing.
  void MarkAsProgram();
  // ETXTBSY if it is marked as a program.
  static Result<> CheckNotProgram(FileId id);

  // With no offset they use the position. `flags` are those of preadv2.
  Result<size_t> ReadWith(Task& task, const IoBuffer& buffer, std::optional<off_t> offset,
                          int flags);
  Result<size_t> WriteWith(Task& task, const IoBuffer& buffer, std::optional<off_t> offset,
                           int flags);
  // Every write goes through here. It calls `write` with as much of `size` as RLIMIT_FSIZE and the
  // sandbox's limit allow.
  Result<size_t> WriteWithinLimits(Task& task, std::optional<off_t> offset, size_t size,
                                   absl::FunctionRef<Result<size_t>(size_t allowed)> write);
  Result<> Truncate(Task& task, off_t size);
  Result<> Allocate(Task& task, int mode, off_t offset, off_t size);

  Result<> SetFlags(int flags) override;
  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override;
  Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t offset) override;
  Result<size_t> WriteAt(Task& task, const IoBuffer& buffer, off_t offset) override;
  Result<off_t> Seek(Task& task, off_t offset, int whence) override;
  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override;
  Result<MapSource> Mappable() override;
  std::string Name() const override { return name_.empty() ? File::Name() : name_; }
  Result<std::shared_ptr<File>> Reopen(Task& task, int flags) override;
  bool Spliceable() const override { return true; }

 private:
  Result<> CheckGrowth(Task& task, off_t size) const;

  const FileId id_;
  const std::string name_;
  bool is_program_ = false;
};

// For Reopen: the host object of a file with no path, opened afresh.
Result<UniqueFd> ReopenPathless(const File& file, int flags);
// FIONREAD, the one ioctl that is passed on to host files, pipes and the like.
Result<int> IoctlOnHostObject(Task& task, const File& file, unsigned request, GuestAddr argument);

}  // namespace kvmsbx
