// Pipes, FIFOs, and other host objects that are only a stream of bytes.
#pragma once

#include <array>
#include <memory>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

// A socket or device of the host.
class HostStream : public File {
 public:
  using File::File;

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override;
  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override;
  std::string Name() const override;
  Result<std::shared_ptr<File>> Reopen(Task& task, int flags) override;
};

class Pipe : public HostStream {
 public:
  using HostStream::HostStream;

  // The end to read, then the end to write. `flags` are those of pipe2.
  static Result<std::array<std::shared_ptr<File>, 2>> Create(int flags);
  // Waits for the other end unless `flags` has O_NONBLOCK.
  static Result<std::shared_ptr<File>> OpenFifo(Task& task, const Location& location, FileId id,
                                                int flags);

  Result<> SetFlags(int flags) override;
  Result<std::shared_ptr<File>> Reopen(Task& task, int flags) override;
  bool Spliceable() const override { return true; }
};

}  // namespace kvmsbx
