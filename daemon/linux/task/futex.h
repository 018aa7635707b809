// Futexes. Lock order: the futex table, an AddressSpace, tasks_mutex.
//
// Priority-inheritance futexes keep Linux's protocol, but there are no priorities to inherit.
#pragma once

#include <span>

#include "daemon/linux/task/task.h"

namespace kvmsbx {

struct Futex {
  GuestPtr<uint32_t> word;
  bool process_private = false;
};

struct FutexExpectation {
  Futex futex;
  uint32_t value = 0;
  uint32_t bitset = ~uint32_t{0};
};

// Sleeps if every word holds its value, and returns the index of one that was woken.
Result<int> FutexWait(Task& task, std::span<const FutexExpectation> words, Deadline deadline);
Result<int> FutexWake(Task& task, Futex futex, int count, uint32_t bitset = ~uint32_t{0});
// With `expected`, only if the first word holds it. Returns how many were woken or moved.
Result<int> FutexRequeue(Task& task, Futex from, Futex to, int wake_count, int move_count,
                         std::optional<uint32_t> expected);
Result<int> FutexWakeOp(Task& task, Futex first, Futex second, int first_count, int second_count,
                        uint32_t operation);

// With no deadline it only tries.
Result<> FutexLockPi(Task& task, Futex futex, std::optional<Deadline> deadline);
Result<> FutexUnlockPi(Task& task, Futex futex);
Result<> FutexWaitRequeuePi(Task& task, FutexExpectation word, Futex lock, Deadline deadline);
Result<int> FutexRequeuePi(Task& task, Futex from, Futex lock, int move_count, uint32_t expected);

// For a task that leaves its memory: its robust list, the locks it holds and its tid word.
void ReleaseFutexes(Task& task);

}  // namespace kvmsbx
