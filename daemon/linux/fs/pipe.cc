#include "daemon/linux/fs/pipe.h"

#include <absl/strings/str_cat.h>

#include <map>

#include "daemon/linux/fs/file_hooks.h"
#include "daemon/linux/fs/host_file.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// The host has no event for the opening of a FIFO's other end. Guests tell each other here, and an
// opener outside the sandbox is looked for at this interval.
constexpr Nanos kOutsideOpenerInterval = 20 * kMillisecond;

struct FifoOpeners {
  std::atomic<int> writers = 0;
  std::atomic<uint64_t> writers_ever = 0;
  WaitQueue opened;
};

ABSL_CONST_INIT absl::Mutex fifos_mutex(absl::kConstInit);
auto& fifos ABSL_GUARDED_BY(fifos_mutex) = *new std::map<FileId, std::weak_ptr<FifoOpeners>>;

std::shared_ptr<FifoOpeners> OpenersOf(FileId id) {
  absl::MutexLock lock(&fifos_mutex);
  std::erase_if(fifos, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<FifoOpeners> openers = fifos[id].lock();
  if (!openers) fifos[id] = openers = std::make_shared<FifoOpeners>();
  return openers;
}

class Fifo : public Pipe {
 public:
  Fifo(int flags, UniqueFd fd, std::shared_ptr<FifoOpeners> openers)
      : Pipe(flags | kLargeFile, std::move(fd)), openers_(std::move(openers)) {
    if (writable()) {
      ++openers_->writers;
      ++openers_->writers_ever;
    }
    openers_->opened.NotifyAll();
  }
  ~Fifo() override {
    if (writable()) --openers_->writers;
  }

 private:
  const std::shared_ptr<FifoOpeners> openers_;
};

}  // namespace

Result<size_t> HostStream::Read(Task& task, const IoBuffer& buffer) {
  return Retry(task, POLLIN, [&] { return ReadHost(buffer); });
}

Result<size_t> HostStream::Write(Task& task, const IoBuffer& buffer) {
  return RetryUntilAll(task, POLLOUT, buffer.size(), [&](size_t done) {
    Result<size_t> written = WriteHost(buffer, done);
    if (written.Is(EPIPE)) task.Raise(SIGPIPE);
    return written;
  });
}

Result<int> HostStream::Ioctl(Task& task, unsigned request, GuestAddr argument) {
  return IoctlOnHostObject(task, *this, request, argument);
}

std::string HostStream::Name() const {
  if (FileHooks::Has(*this, FileHooks::kListed)) return File::Name();
  FileStatus status = {};
  fstat(host_fd(), &status);
  const mode_t mode = status.st_mode;
  const char* kind = S_ISFIFO(mode) ? "pipe" : S_ISSOCK(mode) ? "socket" : "device";
  return absl::StrCat(kind, ":[", status.st_ino, "]");
}

Result<std::shared_ptr<File>> HostStream::Reopen(Task&, int flags) {
  return AdoptHostFd(TRY(ReopenPathless(*this, flags & O_ACCMODE)));
}

Result<std::array<std::shared_ptr<File>, 2>> Pipe::Create(int flags) {
  int ends[2];
  TRY(HostResult(pipe2(ends, (flags & O_DIRECT) | O_NONBLOCK | O_CLOEXEC)));
  return std::array<std::shared_ptr<File>, 2>{
      std::make_shared<Pipe>(O_RDONLY | (flags & O_NONBLOCK), UniqueFd(ends[0])),
      std::make_shared<Pipe>(O_WRONLY | flags, UniqueFd(ends[1]))};
}

Result<std::shared_ptr<File>> Pipe::OpenFifo(Task& task, const Location& location, FileId id,
                                             int flags) {
  const int mode = flags & O_ACCMODE;
  const bool waits = (flags & O_NONBLOCK) == 0 && mode != O_RDWR;
  if (waits) TRY(task.RequireOwnThread());
  const std::shared_ptr<FifoOpeners> openers = OpenersOf(id);
  const WaitQueue::Entry entry(openers->opened, task);
  const uint64_t writers_before = openers->writers_ever;
  const bool had_writer = openers->writers > 0;

  Result<UniqueFd> fd = ReopenHost(location.fd->get(), mode | O_NONBLOCK);
  while (waits && fd.Is(ENXIO)) {
    const Result<> woken =
        task.Block(location.mount->scratch ? Deadline() : Deadline::After(kOutsideOpenerInterval));
    if (!woken.Is(ETIMEDOUT)) TRY(woken);
    fd = ReopenHost(location.fd->get(), mode | O_NONBLOCK);
  }
  auto fifo = std::make_shared<Fifo>(flags, TRY(std::move(fd)), openers);
  if (!waits || mode != O_RDONLY || had_writer) return fifo;
  // A writer outside shows itself when it writes or leaves.
  pollfd wanted = {.fd = fifo->host_fd(), .events = POLLIN};
  while (openers->writers_ever == writers_before && wanted.revents == 0) {
    TRY(task.Block({}, {&wanted, 1}));
  }
  return fifo;
}

Result<> Pipe::SetFlags(int flags) {
  if (((flags ^ this->flags()) & O_DIRECT) != 0) {
    TRY(HostResult(fcntl(host_fd(), F_SETFL, (flags & O_DIRECT) | O_NONBLOCK)));
  }
  return File::SetFlags(flags);
}

Result<std::shared_ptr<File>> Pipe::Reopen(Task&, int flags) {
  auto pipe = std::make_shared<Pipe>(flags, TRY(ReopenPathless(*this, flags & O_ACCMODE)));
  if (FileHooks::Has(*this, FileHooks::kAdopted)) FileHooks::Set(*pipe, FileHooks::kAdopted);
  return pipe;
}

Result<std::shared_ptr<File>> AdoptHostFd(UniqueFd fd) {
  FileStatus status;
  TRY(HostResult(fstat(fd.get(), &status)));
  const int host_flags = TRY(HostResult(fcntl(fd.get(), F_GETFL)));
  const int flags = host_flags & (O_ACCMODE | O_APPEND);
  std::shared_ptr<File> file;
  if (S_ISREG(status.st_mode)) {
    file = std::make_shared<HostFile>(flags, std::move(fd), FileId::Of(status),
                                      absl::StrCat("file:[", status.st_ino, "]"));
  } else {
    if (S_ISDIR(status.st_mode)) return Errno{EISDIR};
    TRY(HostResult(fcntl(fd.get(), F_SETFL, host_flags | O_NONBLOCK)));
    file = S_ISFIFO(status.st_mode) ? std::make_shared<Pipe>(flags, std::move(fd))
                                    : std::make_shared<HostStream>(flags, std::move(fd));
  }
  FileHooks::Set(*file, FileHooks::kAdopted);
  return file;
}

}  // namespace kvmsbx
