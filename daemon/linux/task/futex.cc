#include "daemon/linux/task/futex.h"

#include <absl/container/inlined_vector.h>
#include <absl/container/node_hash_map.h>
#include <linux/futex.h>

#include <list>

#include "daemon/linux/kernel.h"
#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {

template <typename Hash>
Hash AbslHashValue(Hash hash, const FutexKey& key) {
  return Hash::combine(std::move(hash), key.device, key.object, key.offset);
}

namespace {

struct Waiter {
  Task* task = nullptr;
  FutexKey key;
  uint32_t bitset = FUTEX_BITSET_MATCH_ANY;
  // For a waiter on a lock, or one that will be moved to a lock.
  GuestPtr<uint32_t> lock_word;
  std::optional<FutexKey> awaited_lock;
  pid_t lock_owner = 0;
  bool queued = false;
  std::list<Waiter*>::iterator place;
};

ABSL_CONST_INIT absl::Mutex table_mutex(absl::kConstInit);

// Waiters by word, oldest first.
class Table {
 public:
  Waiter* First(const FutexKey& key, uint32_t bitset = FUTEX_BITSET_MATCH_ANY) const {
    const auto found = queues_.find(key);
    if (found == queues_.end()) return nullptr;
    for (Waiter* waiter : found->second) {
      if ((waiter->bitset & bitset) != 0) return waiter;
    }
    return nullptr;
  }

  std::vector<Waiter*> All(const FutexKey& key) const {
    const auto found = queues_.find(key);
    if (found == queues_.end()) return {};
    return {found->second.begin(), found->second.end()};
  }

  // One waiter on a lock that `owner` holds.
  Waiter* BlockedBy(pid_t owner) const {
    if (lock_waiters_ == 0) return nullptr;
    for (const auto& [key, queue] : queues_) {
      if (queue.front()->lock_owner == owner) return queue.front();
    }
    return nullptr;
  }

  void Add(Waiter& waiter) {
    ++Sleepers(waiter);
    std::list<Waiter*>& queue = queues_[waiter.key];
    waiter.place = queue.insert(queue.end(), &waiter);
    waiter.queued = true;
    if (waiter.lock_word) ++lock_waiters_;
  }

  void Remove(Waiter& waiter) {
    if (!std::exchange(waiter.queued, false)) return;
    --Sleepers(waiter);
    if (waiter.lock_word) --lock_waiters_;
    const auto found = queues_.find(waiter.key);
    found->second.erase(waiter.place);
    if (found->second.empty()) queues_.erase(found);
  }

  void Wake(Waiter& waiter) {
    Remove(waiter);
    waiter.task->Wake();
  }

  void Move(Waiter& waiter, const FutexKey& key) {
    Remove(waiter);
    waiter.key = key;
    Add(waiter);
  }

 private:
  static std::atomic<uint32_t>& Sleepers(const Waiter& waiter) {
    vcpu::Common& common = waiter.task->kernel().machine().vm().system().common();
    return common.futex_sleepers[vcpu::Common::FutexBucket(waiter.key.offset)];
  }

  absl::node_hash_map<FutexKey, std::list<Waiter*>> queues_;
  size_t lock_waiters_ = 0;
};

Table& TheTable() ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_mutex) {
  static auto* table = new Table;
  return *table;
}

Result<FutexKey> KeyOf(Task& task, Futex futex) {
  return task.space().KeyOf(futex.word, futex.process_private);
}

Result<> Expect(Task& task, Futex futex, uint32_t value) {
  return TRY(task.space().LoadWord(futex.word)) == value ? Result<>() : Errno{EAGAIN};
}

// Atomically replaces the word with `change(word)`, and returns the old value.
Result<uint32_t> Modify(Task& task, GuestPtr<uint32_t> word,
                        absl::FunctionRef<Result<uint32_t>(uint32_t)> change) {
  for (uint32_t old = TRY(task.space().LoadWord(word));;) {
    const uint32_t found = TRY(task.space().CompareExchange(word, old, TRY(change(old))));
    if (found == std::exchange(old, found)) return old;
  }
}

// Queues the waiters, sleeps if the words hold their values, and returns the index of one woken.
Result<int> Sleep(Task& task, std::span<Waiter> waiters, std::span<const FutexExpectation> words,
                  Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_mutex) {
  for (Waiter& waiter : waiters) TheTable().Add(waiter);
  Result<> slept;
  for (const FutexExpectation& word : words) {
    if (slept.ok()) slept = Expect(task, word.futex, word.value);
  }
  Result<int> outcome = slept.ok() ? Errno{EAGAIN} : slept.error();
  while (slept.ok() && !outcome.ok()) {
    table_mutex.Unlock();
    slept = task.Block(deadline);
    table_mutex.Lock();
    if (!slept.ok()) outcome = slept.error();
    for (const Waiter& waiter : waiters) {
      if (!waiter.queued) outcome = static_cast<int>(&waiter - waiters.data());
    }
  }
  for (Waiter& waiter : waiters) TheTable().Remove(waiter);
  return outcome;
}

Result<int> WakeSome(const FutexKey& key, int count, uint32_t bitset = FUTEX_BITSET_MATCH_ANY)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_mutex) {
  int woken = 0;
  for (Waiter* next; woken < count && (next = TheTable().First(key, bitset)) != nullptr; ++woken) {
    if (next->lock_word) return Errno{EINVAL};
    TheTable().Wake(*next);
  }
  return woken;
}

// Takes a lock for `taker`, or marks it as contended. Returns who else holds it, or zero.
Result<pid_t> TakeLock(Task& task, GuestPtr<uint32_t> word, const FutexKey& key, pid_t taker)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_mutex) {
  const Waiter* first = TheTable().First(key);
  if (first != nullptr && !first->lock_word) return Errno{EINVAL};
  const uint32_t old = TRY(Modify(task, word, [&](uint32_t value) -> Result<uint32_t> {
    const auto owner = static_cast<pid_t>(value & FUTEX_TID_MASK);
    if (owner == taker) return Errno{EDEADLK};
    if (owner != 0 || first != nullptr) return value | FUTEX_WAITERS;
    return (value & FUTEX_OWNER_DIED) | static_cast<uint32_t>(taker);
  }));
  if (first != nullptr) return first->lock_owner;
  const auto owner = static_cast<pid_t>(old & FUTEX_TID_MASK);
  if (owner == 0) return 0;
  absl::MutexLock lock(&tasks_mutex);
  const Task* holder = task.kernel().FindTask(owner);
  if (holder == nullptr || holder->state().released_futexes) return Errno{ESRCH};
  return owner;
}

// Gives a lock to its first waiter, whose own view of the word is used.
Result<> HandOver(Waiter& next, uint32_t flags) ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_mutex) {
  const pid_t tid = next.task->tid();
  for (Waiter* other : TheTable().All(next.key)) other->lock_owner = tid;
  TheTable().Wake(next);
  TRY(Modify(*next.task, next.lock_word, [&](uint32_t) -> Result<uint32_t> {
    return static_cast<uint32_t>(tid) | FUTEX_WAITERS | flags;
  }));
  return {};
}

Result<> ReleaseRobustFutex(Task& task, GuestAddr entry, int64_t offset, bool pending) {
  const bool is_pi = (entry & 1) != 0;
  const Futex futex = {GuestPtr<uint32_t>((entry & ~GuestAddr{1}) + static_cast<uint64_t>(offset))};
  TRY(KeyOf(task, futex));
  const auto is_mine = [&task](uint32_t value) {
    return static_cast<pid_t>(value & FUTEX_TID_MASK) == task.tid();
  };
  const uint32_t old = TRY(Modify(task, futex.word, [&](uint32_t value) -> Result<uint32_t> {
    return is_mine(value) ? (value & FUTEX_WAITERS) | FUTEX_OWNER_DIED : value;
  }));
  // A thread may also die between clearing the word and waking the next owner.
  const bool owes_wake =
      is_mine(old) ? (old & FUTEX_WAITERS) != 0 : pending && (old & FUTEX_TID_MASK) == 0;
  if (owes_wake && !is_pi) TRY(FutexWake(task, futex, 1));
  return {};
}

Result<> ReleaseRobustList(Task& task, GuestAddr list) {
  struct Head {
    GuestAddr first;
    int64_t offset;
    GuestAddr pending;
  };
  const Head head = TRY(task.memory().Read(GuestPtr<Head>(list)));
  GuestAddr entry = head.first;
  for (int count = 0; (entry & ~GuestAddr{1}) != list && count < ROBUST_LIST_LIMIT; ++count) {
    const Result<GuestAddr> next = task.memory().Read(GuestPtr<GuestAddr>(entry & ~GuestAddr{1}));
    if (entry != head.pending) TRY(ReleaseRobustFutex(task, entry, head.offset, false));
    entry = TRY(next);
  }
  return head.pending == 0 ? Result<>() : ReleaseRobustFutex(task, head.pending, head.offset, true);
}

int32_t SignExtend12(uint32_t bits) { return static_cast<int32_t>(bits << 20) >> 20; }

Result<uint32_t> Apply(uint32_t operation, uint32_t value) {
  auto operand = static_cast<uint32_t>(SignExtend12(operation >> 12));
  if ((operation >> 28 & FUTEX_OP_OPARG_SHIFT) != 0) operand = 1U << (operand & 31);
  switch (operation >> 28 & 7) {
    case FUTEX_OP_SET:
      return operand;
    case FUTEX_OP_ADD:
      return value + operand;
    case FUTEX_OP_OR:
      return value | operand;
    case FUTEX_OP_ANDN:
      return value & ~operand;
    case FUTEX_OP_XOR:
      return value ^ operand;
    default:
      return Errno{ENOSYS};
  }
}

Result<bool> Compare(uint32_t operation, int32_t value) {
  const int32_t other = SignExtend12(operation);
  // In the order of the FUTEX_OP_CMP_ constants.
  const std::array results = {value == other, value != other,
                              value<other, value <= other, value> other, value >= other};
  const size_t index = operation >> 24 & 15;
  if (index >= results.size()) return Errno{ENOSYS};
  return results[index];
}

}  // namespace

Result<int> FutexWait(Task& task, std::span<const FutexExpectation> words, Deadline deadline) {
  absl::InlinedVector<Waiter, 1> waiters;
  for (const FutexExpectation& word : words) {
    waiters.push_back({.task = &task, .key = TRY(KeyOf(task, word.futex)), .bitset = word.bitset});
  }
  absl::MutexLock lock(&table_mutex);
  return Sleep(task, {waiters.data(), waiters.size()}, words, deadline);
}

Result<int> FutexWake(Task& task, Futex futex, int count, uint32_t bitset) {
  const FutexKey key = TRY(KeyOf(task, futex));
  absl::MutexLock lock(&table_mutex);
  return WakeSome(key, std::max(count, 1), bitset);
}

Result<int> FutexRequeue(Task& task, Futex from, Futex to, int wake_count, int move_count,
                         std::optional<uint32_t> expected) {
  if (wake_count < 0 || move_count < 0) return Errno{EINVAL};
  const FutexKey from_key = TRY(KeyOf(task, from)), to_key = TRY(KeyOf(task, to));
  absl::MutexLock lock(&table_mutex);
  if (expected) TRY(Expect(task, from, *expected));
  int count = TRY(WakeSome(from_key, wake_count));
  for (Waiter* waiter : TheTable().All(from_key)) {
    if (move_count-- == 0) break;
    if (waiter->lock_word) return Errno{EINVAL};
    TheTable().Move(*waiter, to_key);
    ++count;
  }
  return count;
}

Result<int> FutexWakeOp(Task& task, Futex first, Futex second, int first_count, int second_count,
                        uint32_t operation) {
  const FutexKey first_key = TRY(KeyOf(task, first)), second_key = TRY(KeyOf(task, second));
  absl::MutexLock lock(&table_mutex);
  const uint32_t old = TRY(
      Modify(task, second.word, [operation](uint32_t value) { return Apply(operation, value); }));
  const bool both = TRY(Compare(operation, static_cast<int32_t>(old)));
  const int woken = TRY(WakeSome(first_key, std::max(first_count, 1)));
  return woken + (both ? TRY(WakeSome(second_key, std::max(second_count, 1))) : 0);
}

Result<> FutexLockPi(Task& task, Futex futex, std::optional<Deadline> deadline) {
  Waiter waiter = {.task = &task, .key = TRY(KeyOf(task, futex)), .lock_word = futex.word};
  absl::MutexLock lock(&table_mutex);
  waiter.lock_owner = TRY(TakeLock(task, futex.word, waiter.key, task.tid()));
  if (waiter.lock_owner == 0) return {};
  if (!deadline) return Errno{EAGAIN};
  const Errno error = Sleep(task, {&waiter, 1}, {}, *deadline).error();
  return error == Errno::kRestartSys ? Errno::kRestartAlways : error;
}

Result<> FutexUnlockPi(Task& task, Futex futex) {
  const uint32_t value = TRY(task.memory().Read(futex.word));
  if (static_cast<pid_t>(value & FUTEX_TID_MASK) != task.tid()) return Errno{EPERM};
  const FutexKey key = TRY(KeyOf(task, futex));
  absl::MutexLock lock(&table_mutex);
  if (Waiter* next = TheTable().First(key)) {
    return next->lock_owner == task.tid() ? HandOver(*next, 0) : Errno{EINVAL};
  }
  TRY(Modify(task, futex.word, [](uint32_t) -> Result<uint32_t> { return 0U; }));
  return {};
}

Result<> FutexWaitRequeuePi(Task& task, FutexExpectation word, Futex lock, Deadline deadline) {
  Waiter waiter = {.task = &task,
                   .key = TRY(KeyOf(task, word.futex)),
                   .lock_word = lock.word,
                   .awaited_lock = TRY(KeyOf(task, lock))};
  if (waiter.key == waiter.awaited_lock) return Errno{EINVAL};
  absl::MutexLock guard(&table_mutex);
  const Errno error = Sleep(task, {&waiter, 1}, {&word, 1}, deadline).error();
  if (error < Errno::kRestartSys) return error;
  return waiter.awaited_lock ? Errno::kRestartAlways : Errno{EAGAIN};
}

Result<int> FutexRequeuePi(Task& task, Futex from, Futex lock, int move_count, uint32_t expected) {
  const FutexKey from_key = TRY(KeyOf(task, from)), lock_key = TRY(KeyOf(task, lock));
  if (move_count < 0 || from_key == lock_key) return Errno{EINVAL};
  absl::MutexLock guard(&table_mutex);
  TRY(Expect(task, from, expected));
  int count = 0;
  for (Waiter* waiter : TheTable().All(from_key)) {
    if (count > move_count) break;
    if (waiter->awaited_lock != lock_key) return Errno{EINVAL};
    waiter->lock_owner = TRY(TakeLock(task, lock.word, lock_key, waiter->task->tid()));
    waiter->awaited_lock.reset();
    waiter->lock_owner == 0 ? TheTable().Wake(*waiter) : TheTable().Move(*waiter, lock_key);
    ++count;
  }
  return count;
}

void ReleaseFutexes(Task& task) {
  GuestAddr list = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    list = std::exchange(task.state().robust_list, 0);
  }
  if (list != 0) (void)ReleaseRobustList(task, list);
  {
    absl::MutexLock lock(&table_mutex);
    while (Waiter* next = TheTable().BlockedBy(task.tid())) (void)HandOver(*next, FUTEX_OWNER_DIED);
    absl::MutexLock tasks_lock(&tasks_mutex);
    task.state().released_futexes = task.state().exited;
  }
  const Futex tid_word = {std::exchange(task.state().clear_child_tid, {})};
  if (tid_word.word && task.resources().space.use_count() > 1) {
    (void)task.memory().Write(tid_word.word, 0);
    (void)FutexWake(task, tid_word, 1);
  }
}

}  // namespace kvmsbx
