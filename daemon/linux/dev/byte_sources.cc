#include "daemon/linux/dev/byte_sources.h"

#include <sys/random.h>

#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kLongRead = 1 << 20;

// `fill_some(done)` fills some of what follows the first `done` bytes.
template <typename FillSome>
Result<size_t> FillAll(Task& task, size_t size, FillSome fill_some) {
  if (size > kLongRead) TRY(task.RequireOwnThread());
  size_t done = 0;
  while (done < size && (done < kLongRead || !task.Interrupted())) {
    const Result<size_t> filled = fill_some(done);
    if (filled.Is(EINTR)) continue;
    if (!filled.ok()) return done > 0 ? done : filled;
    done += *filled;
  }
  return done;
}

}  // namespace

Result<size_t> FillRandom(Task& task, const IoBuffer& buffer) {
  return FillAll(task, buffer.size(), [&](size_t done) -> Result<size_t> {
    const IoBuffer::Pinned pinned = TRY(buffer.Pin(Access::kWrite, done));
    return HostResult(getrandom(pinned.iov()->iov_base, pinned.iov()->iov_len, 0));
  });
}

Result<size_t> FillZeros(Task& task, const IoBuffer& buffer) {
  static char zeros[64 << 10];  // Not const, so that it takes no room in the executable.
  return FillAll(task, buffer.size(),
                 [&](size_t done) { return buffer.Fill(zeros, sizeof zeros, done); });
}

}  // namespace kvmsbx
