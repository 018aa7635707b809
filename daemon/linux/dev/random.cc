#include "daemon/linux/dev/random.h"

#include <sys/random.h>

#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// Fills as much as can be pinned at once of what follows the first `done` bytes.
Result<size_t> FillSome(Task& task, std::span<const GuestRange> ranges, size_t done) {
  const PinnedBytes pinned = TRY(task.memory().Pin(ranges, Access::kWrite, done));
  size_t filled = 0;
  for (const iovec& piece : std::span(pinned.iov(), pinned.count())) {
    const ssize_t count = getrandom(piece.iov_base, piece.iov_len, 0);
    if (count < 0 && filled == 0) return Errno{errno};
    if (count > 0) filled += count;
    if (count != static_cast<ssize_t>(piece.iov_len)) break;
  }
  return filled;
}

}  // namespace

Result<size_t> FillRandom(Task& task, std::span<const GuestRange> ranges) {
  size_t wanted = 0;
  for (const GuestRange& range : ranges) wanted += range.size;
  if (wanted > GuestMemory::kMaxPinnedBytes) TRY(task.RequireOwnThread());
  size_t done = 0;
  while (done < wanted) {
    const Result<size_t> filled = FillSome(task, ranges, done);
    if (filled.Is(EINTR)) continue;
    if (!filled.ok()) return done > 0 ? done : filled;
    done += *filled;
    if (task.Interrupted()) break;
  }
  return done;
}

}  // namespace kvmsbx
