#include "daemon/linux/fs/transfer.h"

#include <sys/sendfile.h>

#include <climits>
#include <set>

#include "daemon/linux/fs/directory.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/lookup.h"
#include "daemon/linux/fs/pipe.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kBounceSize = 65536;
// One host call cannot be interrupted, so it is kept short.
constexpr size_t kMaxHostCopy = 64 << 20;

bool IsPipe(File& file) { return dynamic_cast<Pipe*>(&file) != nullptr; }

off_t* OffsetPointer(std::optional<off_t>& offset) { return offset ? &*offset : nullptr; }

// Calls `move` with as much of `size` as may be written to `to`.
Result<size_t> Deliver(Task& task, const Endpoint& to, size_t size,
                       absl::FunctionRef<ssize_t(size_t)> move) {
  const auto call = [&](size_t allowed) -> Result<size_t> { return HostResult(move(allowed)); };
  size = std::min(size, kMaxHostCopy);
  auto* host = dynamic_cast<HostFile*>(&to.file);
  Result<size_t> moved = host ? host->WriteWithinLimits(task, to.offset, size, call) : call(size);
  if (moved.Is(EPIPE)) task.Raise(SIGPIPE);
  return moved;
}

// EAGAIN if it would have to wait and may not.
Result<> AwaitReady(Task& task, const File& file, short events, unsigned flags) {
  if (file.host_fd() < 0) return {};
  pollfd wanted = {.fd = file.host_fd(), .events = events};
  const timespec no_wait = {};
  ppoll(&wanted, 1, &no_wait, nullptr);
  if (wanted.revents == 0 && (file.nonblocking() || (flags & SPLICE_F_NONBLOCK) != 0)) {
    return Errno{EAGAIN};
  }
  while (wanted.revents == 0) TRY(task.Block({}, {&wanted, 1}));
  return {};
}

Result<size_t> RetryBetween(Task& task, const File& from, const File& to, unsigned flags,
                            absl::FunctionRef<Result<size_t>()> attempt) {
  while (true) {
    Result<size_t> moved = attempt();
    if (!moved.Is(EAGAIN) || (flags & SPLICE_F_NONBLOCK) != 0) return moved;
    TRY(AwaitReady(task, from, POLLIN, flags));
    TRY(AwaitReady(task, to, POLLOUT, flags));
  }
}

// What is in a pipe, which keeps it.
Result<size_t> Peek(Task& task, const File& pipe, std::vector<char>& bytes, unsigned flags) {
  const auto copy = TRY(Pipe::Create(O_NONBLOCK));
  const size_t size = TRY(RetryBetween(task, pipe, *copy[1], flags, [&]() -> Result<size_t> {
    return HostResult(tee(pipe.host_fd(), copy[1]->host_fd(), bytes.size(), SPLICE_F_NONBLOCK));
  }));
  return copy[0]->Read(task, IoBuffer(bytes.data(), size));
}

// Copies once through the monitor's memory, for files that the host cannot splice. The source loses
// only what was written: a pipe is peeked at, a file is wound back, and of any other stream no more
// is read than a ready pipe takes at once.
Result<size_t> Bounce(Task& task, const Endpoint& from, const Endpoint& to, size_t size,
                      unsigned flags) {
  for (File* file : {&from.file, &to.file}) {
    if (dynamic_cast<AnonymousFile*>(file) || dynamic_cast<Directory*>(file)) return Errno{EINVAL};
  }
  if (IsPipe(to.file)) {
    TRY(AwaitReady(task, from.file, POLLIN, flags));
    TRY(AwaitReady(task, to.file, POLLOUT, flags));
    size = std::min<size_t>(size, PIPE_BUF);
  }
  std::vector<char> bytes(std::min(size, kBounceSize));
  const IoBuffer buffer(bytes.data(), bytes.size());
  const size_t read =
      TRY(IsPipe(from.file) ? Peek(task, from.file, bytes, flags)
                            : Transfer(task, from.file, Direction::kRead, buffer, from.offset));
  if (read == 0) return 0;
  Result<size_t> written =
      Transfer(task, to.file, Direction::kWrite, buffer.First(read), to.offset);
  const size_t taken = written.value_or(0);
  if (IsPipe(from.file)) {
    (void)HostResult(::read(from.file.host_fd(), bytes.data(), taken));
  } else if (taken < read && !from.offset) {
    (void)from.file.Seek(task, -static_cast<off_t>(read - taken), SEEK_CUR);
  }
  return written;
}

}  // namespace

Result<size_t> Transfer(Task& task, File& file, Direction direction, const IoBuffer& buffer,
                        std::optional<off_t> offset, int flags) {
  const bool reads = direction == Direction::kRead;
  if (reads ? !file.readable() : !file.writable()) {
    return Errno{offset && IsPipe(file) ? ESPIPE : EBADF};
  }
  if (offset && *offset > SSIZE_MAX - static_cast<off_t>(buffer.size())) return Errno{EINVAL};
  if (flags != 0) {
    if ((flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND)) != 0) {
      return Errno{EOPNOTSUPP};
    }
    if (auto* host = dynamic_cast<HostFile*>(&file)) {
      return reads ? host->ReadWith(task, buffer, offset, flags)
                   : host->WriteWith(task, buffer, offset, flags);
    }
    if ((flags & RWF_NOWAIT) != 0) return Errno{EOPNOTSUPP};
  }
  if (offset)
    return reads ? file.ReadAt(task, buffer, *offset) : file.WriteAt(task, buffer, *offset);
  return reads ? file.Read(task, buffer) : file.Write(task, buffer);
}

Result<size_t> SendFile(Task& task, const Endpoint& from, File& to, size_t size) {
  if (from.offset && IsPipe(from.file)) return Errno{ESPIPE};
  if (from.offset.value_or(0) < 0 || size > SSIZE_MAX || (to.flags() & O_APPEND) != 0)
    return Errno{EINVAL};
  size = std::min(size, kMaxTransfer);
  if (!dynamic_cast<HostFile*>(&from.file)) {
    if (IsPipe(to) && !IsPipe(from.file)) return Splice(task, from, {to}, size, 0);
    if (!from.file.Seek(task, 0, SEEK_CUR).ok()) return Errno{EINVAL};
  }
  if (!from.file.Spliceable() || !to.Spliceable()) return Bounce(task, from, {to}, size, 0);

  const auto attempt = [&](size_t done) {
    std::optional<off_t> offset = from.offset;
    if (offset) *offset += static_cast<off_t>(done);
    return Deliver(task, {to}, size - done, [&](size_t allowed) {
      return sendfile(to.host_fd(), from.file.host_fd(), OffsetPointer(offset), allowed);
    });
  };
  if (dynamic_cast<HostFile*>(&to)) TRY(task.RequireOwnThread());
  if (IsPipe(to)) return to.Retry(task, POLLOUT, [&] { return attempt(0); });
  return to.RetryUntilAll(task, POLLOUT, size, attempt);
}

Result<size_t> Splice(Task& task, const Endpoint& from, const Endpoint& to, size_t size,
                      unsigned flags) {
  if ((IsPipe(from.file) && from.offset) || (IsPipe(to.file) && to.offset)) return Errno{ESPIPE};
  if ((!IsPipe(from.file) && !IsPipe(to.file)) || from.offset.value_or(0) < 0 ||
      to.offset.value_or(0) < 0) {
    return Errno{EINVAL};
  }
  if (!from.file.Spliceable() || !to.file.Spliceable()) return Bounce(task, from, to, size, flags);
  return RetryBetween(task, from.file, to.file, flags, [&] {
    std::optional<off_t> in = from.offset, out = to.offset;
    return Deliver(task, to, size, [&](size_t allowed) {
      return splice(from.file.host_fd(), OffsetPointer(in), to.file.host_fd(), OffsetPointer(out),
                    allowed, flags | SPLICE_F_NONBLOCK);
    });
  });
}

Result<size_t> Tee(Task& task, File& from, File& to, size_t size, unsigned flags) {
  if (!IsPipe(from) || !IsPipe(to)) return Errno{EINVAL};
  return RetryBetween(task, from, to, flags, [&] {
    return Deliver(task, {to}, size, [&](size_t allowed) {
      return tee(from.host_fd(), to.host_fd(), allowed, flags | SPLICE_F_NONBLOCK);
    });
  });
}

Result<size_t> SpliceMemory(Task& task, File& pipe, const IoBuffer& buffer, unsigned flags) {
  if (buffer.size() == 0) return 0;
  if (!IsPipe(pipe)) return Errno{EBADF};
  const bool writes = pipe.writable();
  while (true) {
    Result<size_t> moved = [&]() -> Result<size_t> {
      const IoBuffer::Pinned pinned = TRY(buffer.Pin(writes ? Access::kRead : Access::kWrite));
      return HostResult((writes ? writev : readv)(pipe.host_fd(), pinned.iov(), pinned.count()));
    }();
    if (moved.Is(EPIPE)) task.Raise(SIGPIPE);
    if (!moved.Is(EAGAIN)) return moved;
    TRY(AwaitReady(task, pipe, writes ? POLLOUT : POLLIN, flags));
  }
}

Result<size_t> CopyRange(Task& task, const Endpoint& from, const Endpoint& to, size_t size) {
  for (File* file : {&from.file, &to.file}) {
    if (dynamic_cast<HostFile*>(file)) continue;
    const mode_t mode = TRY(file->Stat(task)).st_mode;
    return Errno{S_ISDIR(mode) ? EISDIR : S_ISREG(mode) ? EXDEV : EINVAL};
  }
  std::optional<off_t> in = from.offset, out = to.offset;
  return Deliver(task, to, size, [&](size_t allowed) {
    return copy_file_range(from.file.host_fd(), OffsetPointer(in), to.file.host_fd(),
                           OffsetPointer(out), allowed, 0);
  });
}

Result<> Synchronize(File& file, bool data_only) {
  if (file.host_fd() < 0) return dynamic_cast<Directory*>(&file) ? Result<>() : Errno{EINVAL};
  TRY(HostResult(data_only ? fdatasync(file.host_fd()) : fsync(file.host_fd())));
  return {};
}

Result<> SynchronizeFilesystem(const Location& location) {
  if (!location.fd || !location.mount->writable || location.mount->scratch) return {};
  TRY(HostResult(syncfs(location.fd->get())));
  return {};
}

void SynchronizeAll(Task& task) {
  std::set<dev_t> done;
  for (const MountInfo& mount : task.kernel().vfs().Mounts()) {
    if (!mount.writable || done.contains(mount.device)) continue;
    const auto directory = OpenAt(task, AT_FDCWD, mount.path, O_RDONLY | O_DIRECTORY);
    if (directory.ok() && SynchronizeFilesystem((*directory)->location()).ok())
      done.insert(mount.device);
  }
}

}  // namespace kvmsbx
