// Moving bytes between files and memory, from file to file, and to the disk.
#pragma once

#include <optional>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

enum class Direction { kRead, kWrite };

// Any read or write call. With no offset it uses the position. `flags` are those of preadv2.
Result<size_t> Transfer(Task& task, File& file, Direction direction, const IoBuffer& buffer,
                        std::optional<off_t> offset, int flags = 0);

struct Endpoint {
  File& file;
  std::optional<off_t> offset;
};

// The caller has checked the access modes, and `flags` are SPLICE_F_*.
Result<size_t> SendFile(Task& task, const Endpoint& from, File& to, size_t size);
Result<size_t> Splice(Task& task, const Endpoint& from, const Endpoint& to, size_t size,
                      unsigned flags);
Result<size_t> Tee(Task& task, File& from, File& to, size_t size, unsigned flags);
Result<size_t> SpliceMemory(Task& task, File& pipe, const IoBuffer& buffer, unsigned flags);
Result<size_t> CopyRange(Task& task, const Endpoint& from, const Endpoint& to, size_t size);

Result<> Synchronize(File& file, bool data_only);
Result<> SynchronizeFilesystem(const Location& location);
void SynchronizeAll(Task& task);

}  // namespace kvmsbx
