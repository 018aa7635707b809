// Linux native asynchronous I/O. A request is carried out inside io_submit, as Linux itself does
// for all but direct I/O, and only its completion is queued.
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <deque>
#include <map>

#include "daemon/linux/fs/counters.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/poll.h"
#include "daemon/linux/fs/transfer.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxEvents = 65536;  // In all contexts together, as fs.aio-max-nr.

struct Context {
  std::weak_ptr<AddressSpace> space;
  size_t capacity = 0;
  WaitQueue completed;
  absl::Mutex mutex;
  std::deque<io_event> events ABSL_GUARDED_BY(mutex);
  bool destroyed ABSL_GUARDED_BY(mutex) = false;
};

// A context's id is the address of a blank page. libaio looks there for a ring that it could read
// itself, finds none, and makes the call.
using ContextKey = std::pair<const AddressSpace*, GuestAddr>;
ABSL_CONST_INIT absl::Mutex contexts_mutex(absl::kConstInit);
auto& contexts ABSL_GUARDED_BY(contexts_mutex) =
    *new std::map<ContextKey, std::shared_ptr<Context>>;

Result<std::shared_ptr<Context>> Find(Task& task, GuestAddr id) {
  absl::MutexLock lock(&contexts_mutex);
  const auto found = contexts.find({&task.space(), id});
  if (found == contexts.end() || found->second->space.expired()) return Errno{EINVAL};
  return found->second;
}

Result<> Register(Task& task, GuestAddr id, size_t capacity) {
  absl::MutexLock lock(&contexts_mutex);
  std::erase_if(contexts, [](const auto& entry) { return entry.second->space.expired(); });
  size_t total = capacity;
  for (const auto& [key, context] : contexts) total += context->capacity;
  if (total > kMaxEvents) return Errno{EAGAIN};
  auto context = std::make_shared<Context>();
  context->space = task.resources().space;
  context->capacity = capacity;
  contexts[{&task.space(), id}] = std::move(context);
  return {};
}

Result<> IoSetup(Task& task, int capacity, GuestPtr<GuestAddr> out) {
  if (TRY(task.memory().Read(out)) != 0 || capacity <= 0) return Errno{EINVAL};
  TRY(task.memory().Write(out, 0));
  const GuestAddr id = TRY(task.space().Map({.size = kPageSize,
                                             .protection = PROT_READ | PROT_WRITE,
                                             .flags = MAP_PRIVATE | MAP_ANONYMOUS,
                                             .label = "[aio]"}));
  const Result<> registered = Register(task, id, capacity);
  if (registered.ok()) return task.memory().Write(out, id);
  (void)task.space().Unmap(id, kPageSize);
  return registered;
}

Result<> IoDestroy(Task& task, GuestAddr id) {
  const std::shared_ptr<Context> context = TRY(Find(task, id));
  {
    absl::MutexLock lock(&contexts_mutex);
    if (contexts.erase({&task.space(), id}) == 0) return Errno{EINVAL};
    absl::MutexLock context_lock(&context->mutex);
    context->destroyed = true;
  }
  context->completed.NotifyAll();
  return task.space().Unmap(id, kPageSize);
}

// An error refuses the request. The outcome of one that is accepted may be a negative errno.
Result<int64_t> Perform(Task& task, File& file, const iocb& request) {
  const int operation = request.aio_lio_opcode;
  if (operation == IOCB_CMD_FSYNC || operation == IOCB_CMD_FDSYNC) {
    TRY(Synchronize(file, operation == IOCB_CMD_FDSYNC));
    return 0;
  }
  const bool reads = operation == IOCB_CMD_PREAD || operation == IOCB_CMD_PREADV;
  if (!reads && operation != IOCB_CMD_PWRITE && operation != IOCB_CMD_PWRITEV) return Errno{EINVAL};
  if (reads ? !file.readable() : !file.writable()) return Errno{EBADF};
  if (request.aio_offset < 0 || static_cast<int64_t>(request.aio_nbytes) < 0) return Errno{EINVAL};
  std::vector<GuestRange> ranges = {{request.aio_buf, request.aio_nbytes}};
  if (operation == IOCB_CMD_PREADV || operation == IOCB_CMD_PWRITEV) {
    ranges =
        TRY(ReadIovecs(task.memory(), GuestPtr<GuestRange>(request.aio_buf), request.aio_nbytes));
  }
  const IoBuffer buffer(task.memory(), ranges);
  const Direction direction = reads ? Direction::kRead : Direction::kWrite;
  const int flags = request.aio_rw_flags;
  Result<size_t> moved = Transfer(task, file, direction, buffer, request.aio_offset, flags);
  if (moved.Is(ESPIPE)) moved = Transfer(task, file, direction, buffer, std::nullopt, flags);
  if (moved.error() >= Errno::kRestartSys || moved.Is(EOPNOTSUPP)) return moved.error();
  return moved.ok() ? static_cast<int64_t>(*moved) : -static_cast<int64_t>(moved.error());
}

Result<> Submit(Task& task, Context& context, GuestPtr<GuestAddr> slot) {
  const GuestAddr address = TRY(task.memory().Read(slot));
  const iocb request = TRY(task.memory().Read(GuestPtr<iocb>(address)));
  if (request.aio_reserved2 != 0) return Errno{EINVAL};
  const std::shared_ptr<File> file = TRY(task.files().Get(static_cast<int>(request.aio_fildes)));
  std::shared_ptr<EventFd> doorbell;
  if ((request.aio_flags & IOCB_FLAG_RESFD) != 0) {
    doorbell = TRY(task.files().GetAs<EventFd>(static_cast<int>(request.aio_resfd), EINVAL));
  }
  {
    // Linux rounds a ring up to at least a page.
    absl::MutexLock lock(&context.mutex);
    if (context.events.size() >= context.capacity + kPageSize / sizeof(io_event))
      return Errno{EAGAIN};
  }
  const io_event event = {
      .data = request.aio_data, .obj = address, .res = TRY(Perform(task, *file, request))};
  {
    absl::MutexLock lock(&context.mutex);
    context.events.push_back(event);
  }
  context.completed.NotifyAll();
  if (doorbell) eventfd_write(doorbell->host_fd(), 1);
  return {};
}

Result<long> IoSubmit(Task& task, GuestAddr id, long count, GuestPtr<GuestAddr> requests) {
  if (count < 0) return Errno{EINVAL};
  const std::shared_ptr<Context> context = TRY(Find(task, id));
  for (long done = 0; done < count; ++done) {
    const Result<> submitted = Submit(task, *context, requests + done);
    if (!submitted.ok()) return done > 0 ? Result<long>(done) : submitted.error();
  }
  return count;
}

Result<size_t> IoGetevents(Task& task, GuestAddr id, long least, long most, GuestPtr<io_event> out,
                           GuestPtr<timespec> timeout) {
  const Deadline deadline =
      timeout ? task.DeadlineAfter(TRY(ToNanos(TRY(task.memory().Read(timeout))))) : Deadline();
  const std::shared_ptr<Context> context = TRY(Find(task, id));
  if (least < 0 || least > most) return Errno{EINVAL};
  const auto enough = [&] {
    absl::MutexLock lock(&context->mutex);
    return context->destroyed || context->events.size() >= static_cast<size_t>(least);
  };
  const Result<> waited = task.WaitUntil(context->completed, enough, deadline);
  if (waited.error() == Errno::kNeedsOwnThread) return waited.error();

  absl::MutexLock lock(&context->mutex);
  if (context->destroyed) return Errno{EINVAL};
  std::deque<io_event>& events = context->events;
  const auto end = events.begin() + std::min(most, static_cast<long>(events.size()));
  const std::vector<io_event> taken(events.begin(), end);
  if (taken.empty() && waited.error() == Errno::kRestartSys) return Errno::kRestartNoHandler;
  TRY(task.memory().WriteArray<io_event>(out, taken));
  events.erase(events.begin(), end);
  return taken.size();
}

Result<size_t> IoPgetevents(Task& task, GuestAddr id, long least, long most, GuestPtr<io_event> out,
                            GuestPtr<timespec> timeout, GuestPtr<GuestRange> mask) {
  TRY(UseIndirectMask(task, mask));
  return IoGetevents(task, id, least, most, out, timeout);
}

// Every request has completed already.
Result<> IoCancel(Task& task, GuestAddr, GuestPtr<iocb> request) {
  TRY(task.memory().Read(request));
  return Errno{EINVAL};
}

const SyscallFamily kFamily("Asynchronous I/O",
                            {
                                SYSCALL(io_setup, IoSetup),
                                SYSCALL(io_destroy, IoDestroy),
                                SYSCALL(io_submit, IoSubmit)
                                    .OwnThread()
                                    .Partial("requests complete at once; no IOCB_CMD_POLL"),
                                SYSCALL(io_getevents, IoGetevents),
                                SYSCALL(io_pgetevents, IoPgetevents),
                                SYSCALL(io_cancel, IoCancel),
                            });

}  // namespace
}  // namespace kvmsbx
