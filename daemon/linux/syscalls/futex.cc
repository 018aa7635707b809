#include "daemon/linux/task/futex.h"

#include <linux/futex.h>

#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

Result<Deadline> AbsoluteDeadline(Task& task, GuestPtr<timespec> time, clockid_t clock) {
  return time ? Deadline::At(clock, TRY(ToNanos(TRY(task.memory().Read(time))))) : Deadline();
}

Result<int> Wait(Task& task, FutexExpectation word, Deadline deadline) {
  if (word.bitset == 0) return Errno{EINVAL};
  const Result<int> woken = FutexWait(task, {&word, 1}, deadline);
  if (woken.ok() || deadline.never()) return Result<int>(woken);
  return NotRestartable(woken.error());
}

Result<int> Zero(Result<> result) { return result.ok() ? Result<int>(0) : result.error(); }

// `fourth` is a timeout or a count, by the operation.
Result<int> FutexCall(Task& task, GuestPtr<uint32_t> word, int operation, uint32_t value,
                      uint64_t fourth, GuestPtr<uint32_t> other_word, uint32_t last) {
  const bool process_private = (operation & FUTEX_PRIVATE_FLAG) != 0;
  const Futex futex = {word, process_private}, other = {other_word, process_private};
  const GuestPtr<timespec> time(fourth);
  const int count = static_cast<int>(value), second_count = static_cast<int>(fourth);
  const int command = operation & FUTEX_CMD_MASK;
  const bool realtime = (operation & FUTEX_CLOCK_REALTIME) != 0;
  if (realtime && command != FUTEX_WAIT_BITSET && command != FUTEX_WAIT_REQUEUE_PI &&
      command != FUTEX_LOCK_PI2) {
    return Errno{ENOSYS};
  }
  const clockid_t clock = realtime || command == FUTEX_LOCK_PI ? CLOCK_REALTIME : CLOCK_MONOTONIC;
  switch (command) {
    case FUTEX_WAIT:
      return Wait(
          task, {futex, value},
          task.DeadlineAfter(time ? TRY(ToNanos(TRY(task.memory().Read(time)))) : kForever));
    case FUTEX_WAIT_BITSET:
      return Wait(task, {futex, value, last}, TRY(AbsoluteDeadline(task, time, clock)));
    case FUTEX_WAKE:
      return FutexWake(task, futex, count);
    case FUTEX_WAKE_BITSET:
      return last == 0 ? Errno{EINVAL} : FutexWake(task, futex, count, last);
    case FUTEX_REQUEUE:
      return FutexRequeue(task, futex, other, count, second_count, std::nullopt);
    case FUTEX_CMP_REQUEUE:
      return FutexRequeue(task, futex, other, count, second_count, last);
    case FUTEX_WAKE_OP:
      return FutexWakeOp(task, futex, other, count, second_count, last);
    case FUTEX_LOCK_PI:
    case FUTEX_LOCK_PI2:
      return Zero(FutexLockPi(task, futex, TRY(AbsoluteDeadline(task, time, clock))));
    case FUTEX_TRYLOCK_PI:
      return Zero(FutexLockPi(task, futex, std::nullopt));
    case FUTEX_UNLOCK_PI:
      return Zero(FutexUnlockPi(task, futex));
    case FUTEX_WAIT_REQUEUE_PI:
      return Zero(FutexWaitRequeuePi(task, {futex, value}, other,
                                     TRY(AbsoluteDeadline(task, time, clock))));
    case FUTEX_CMP_REQUEUE_PI:
      return count != 1 ? Errno{EINVAL} : FutexRequeuePi(task, futex, other, second_count, last);
    default:
      return Errno{ENOSYS};
  }
}

Result<int> FutexWaitv(Task& task, GuestPtr<futex_waitv> entries, unsigned count, unsigned flags,
                       GuestPtr<timespec> time, clockid_t clock) {
  if (flags != 0 || count == 0 || count > FUTEX_WAITV_MAX || !entries ||
      (time && clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC)) {
    return Errno{EINVAL};
  }
  const Deadline deadline = TRY(AbsoluteDeadline(task, time, clock));
  std::vector<FutexExpectation> words;
  for (const futex_waitv& entry : TRY(task.memory().ReadArray(entries, count))) {
    if ((entry.flags & ~unsigned{FUTEX_PRIVATE_FLAG}) != FUTEX_32 || entry.__reserved != 0) {
      return Errno{EINVAL};
    }
    words.push_back({{GuestPtr<uint32_t>(entry.uaddr), (entry.flags & FUTEX_PRIVATE_FLAG) != 0},
                     static_cast<uint32_t>(entry.val)});
  }
  return FutexWait(task, words, deadline);
}

Result<> SetRobustList(Task& task, GuestAddr head, size_t size) {
  if (size != sizeof(robust_list_head)) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  task.state().robust_list = head;
  return {};
}

Result<> GetRobustList(Task& task, pid_t tid, GuestPtr<GuestAddr> head_out,
                       GuestPtr<size_t> size_out) {
  GuestAddr head = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    head = TRY(InspectableTask(task, tid == 0 ? task.tid() : tid))->state().robust_list;
  }
  TRY(task.memory().Write(size_out, sizeof(robust_list_head)));
  return task.memory().Write(head_out, head);
}

const SyscallFamily kFamily(
    "Futexes",
    {
        SYSCALL(futex, FutexCall).Partial("PI futexes follow the protocol but change no priority"),
        SYSCALL(futex_waitv, FutexWaitv),
        SYSCALL(set_robust_list, SetRobustList),
        SYSCALL(get_robust_list, GetRobustList),
    });

}  // namespace
}  // namespace kvmsbx
