// Whoever changes a set also carries out the waiting operations that have become possible, so a
// value that lasts only a moment is not missed.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <list>
#include <optional>
#include <set>

#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/ipc/system_v.h"
#include "daemon/linux/ipc/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx::ipc {
namespace {

constexpr size_t kMaxAdjustmentsPerSet = 1 << 16;

struct Waiter {
  Task& task;
  std::span<const sembuf> operations;
  const sembuf* blocker = nullptr;
  std::optional<Errno> outcome = {};
};

struct SemaphoreSet : Object {
  struct Semaphore {
    int value = 0;
    pid_t last_pid = 0;
  };

  // All of the operations or none. With EAGAIN, `blocker` is the one that must wait.
  Result<> Apply(Waiter& waiter);
  Result<> CanStep(const Waiter& waiter, const sembuf& operation);
  void Step(pid_t pid, const sembuf& operation, int direction);
  void ServeWaiters();
  void Set(pid_t pid, unsigned short number, int value);
  int CountWaiters(int number, bool for_zero) const;

  std::vector<Semaphore> semaphores;
  // What SEM_UNDO adds when a process ends.
  std::map<std::pair<pid_t, unsigned short>, int> adjustments;
  std::list<Waiter*> waiters;
  time_t operation_time = 0;
};

struct Sets {
  Table<SemaphoreSet> table{kSemMni};
  int semaphore_count = 0;
  // The sets on which each process has used SEM_UNDO.
  std::map<pid_t, std::set<int>> to_undo;
};

Sets& sets() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  static Sets& all = *new Sets;
  return all;
}

bool Alters(std::span<const sembuf> operations) {
  return std::any_of(operations.begin(), operations.end(),
                     [](const sembuf& operation) { return operation.sem_op != 0; });
}

bool MustWait(const Result<>& applied, const Waiter& waiter) {
  return applied.Is(EAGAIN) && !(waiter.blocker->sem_flg & IPC_NOWAIT);
}

Result<> SemaphoreSet::CanStep(const Waiter& waiter, const sembuf& operation) {
  const int next = semaphores[operation.sem_num].value + operation.sem_op;
  if (operation.sem_op == 0 ? next != 0 : next < 0) return Errno{EAGAIN};
  if (next > kSemVmx) return Errno{ERANGE};
  if (!(operation.sem_flg & SEM_UNDO)) return {};
  const auto old = adjustments.find({waiter.task.pid(), operation.sem_num});
  if (old == adjustments.end() && adjustments.size() >= kMaxAdjustmentsPerSet) return Errno{ENOMEM};
  const int adjustment = (old == adjustments.end() ? 0 : old->second) - operation.sem_op;
  if (adjustment < -kSemVmx - 1 || adjustment > kSemVmx) return Errno{ERANGE};
  return {};
}

void SemaphoreSet::Step(pid_t pid, const sembuf& operation, int direction) {
  semaphores[operation.sem_num].value += direction * operation.sem_op;
  if (!(operation.sem_flg & SEM_UNDO)) return;
  const auto entry = adjustments.try_emplace({pid, operation.sem_num}).first;
  entry->second -= direction * operation.sem_op;
  if (entry->second == 0) adjustments.erase(entry);
}

Result<> SemaphoreSet::Apply(Waiter& waiter) {
  const pid_t pid = waiter.task.pid();
  const std::span<const sembuf> operations = waiter.operations;
  for (size_t done = 0; done < operations.size(); ++done) {
    if (const Result<> possible = CanStep(waiter, operations[done]); !possible.ok()) {
      waiter.blocker = &operations[done];
      while (done > 0) Step(pid, operations[--done], -1);
      return possible;
    }
    Step(pid, operations[done], 1);
  }
  for (const sembuf& operation : operations) semaphores[operation.sem_num].last_pid = pid;
  operation_time = Now();
  return {};
}

void SemaphoreSet::ServeWaiters() {
  const auto serve = [&](Waiter* waiter) {
    const Result<> applied = Apply(*waiter);
    if (MustWait(applied, *waiter)) return false;
    waiter->outcome = applied.error();
    waiter->task.Wake();
    return true;
  };
  for (;;) {
    // Those that only wait for zero see each value before another waiter changes it.
    waiters.remove_if([&](Waiter* waiter) { return !Alters(waiter->operations) && serve(waiter); });
    const auto served = std::find_if(waiters.begin(), waiters.end(), serve);
    if (served == waiters.end()) return;
    waiters.erase(served);
  }
}

void SemaphoreSet::Set(pid_t pid, unsigned short number, int value) {
  semaphores[number] = {value, pid};
  change_time = Now();
}

int SemaphoreSet::CountWaiters(int number, bool for_zero) const {
  return static_cast<int>(std::count_if(waiters.begin(), waiters.end(), [&](const Waiter* waiter) {
    return waiter->blocker->sem_num == number && (waiter->blocker->sem_op == 0) == for_zero;
  }));
}

void Undo(pid_t pid) {
  absl::MutexLock lock(&mutex);
  for (const int id : sets().to_undo[pid]) {
    const auto found = sets().table.Find(id);
    if (!found.ok()) continue;
    SemaphoreSet& set = **found;
    for (auto entry = set.adjustments.lower_bound({pid, 0});
         entry != set.adjustments.end() && entry->first.first == pid;
         entry = set.adjustments.erase(entry)) {
      auto& semaphore = set.semaphores[entry->first.second];
      semaphore = {std::clamp(semaphore.value + entry->second, 0, kSemVmx), pid};
    }
    set.ServeWaiters();
  }
  sets().to_undo.erase(pid);
}

void UndoAtExit(Task& task, int id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  const auto [entry, first] = sets().to_undo.try_emplace(task.pid());
  entry->second.insert(id);
  if (!first) return;
  absl::MutexLock lock(&tasks_mutex);
  task.process().exit_hooks.emplace_back([pid = task.pid()] { Undo(pid); });
}

Result<int> WriteInfo(Task& task, int command, GuestPtr<seminfo> out)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  constexpr int kUndoRecordBytes = 20;
  const bool usage = command == SEM_INFO;
  TRY(task.memory().Write(out, {.semmap = kSemMns,
                                .semmni = kSemMni,
                                .semmns = kSemMns,
                                .semmnu = kSemMns,
                                .semmsl = kSemMsl,
                                .semopm = kSemOpm,
                                .semume = kSemOpm,
                                .semusz = usage ? sets().table.size() : kUndoRecordBytes,
                                .semvmx = kSemVmx,
                                .semaem = usage ? sets().semaphore_count : kSemVmx}));
  return sets().table.highest_index();
}

Result<int> Query(const SemaphoreSet& set, int number, int command) {
  if (static_cast<size_t>(number) >= set.semaphores.size()) return Errno{EINVAL};
  const auto& semaphore = set.semaphores[static_cast<size_t>(number)];
  if (command == GETVAL) return semaphore.value;
  if (command == GETPID) return semaphore.last_pid;
  return set.CountWaiters(number, command == GETZCNT);
}

Result<> SetOne(Task& task, SemaphoreSet& set, int number, int value) {
  if (static_cast<size_t>(number) >= set.semaphores.size()) return Errno{EINVAL};
  set.Set(task.pid(), static_cast<unsigned short>(number), value);
  std::erase_if(set.adjustments, [&](const auto& entry) { return entry.first.second == number; });
  set.ServeWaiters();
  return {};
}

Result<> SetAll(Task& task, SemaphoreSet& set, GuestPtr<unsigned short> from) {
  const auto values = TRY(task.memory().ReadArray(from, set.semaphores.size()));
  if (*std::max_element(values.begin(), values.end()) > kSemVmx) return Errno{ERANGE};
  unsigned short number = 0;
  for (const unsigned short value : values) set.Set(task.pid(), number++, value);
  set.adjustments.clear();
  set.ServeWaiters();
  return {};
}

Result<> GetAll(Task& task, const SemaphoreSet& set, GuestPtr<unsigned short> to) {
  std::vector<unsigned short> values;
  values.reserve(set.semaphores.size());
  for (const auto& one : set.semaphores) values.push_back(static_cast<unsigned short>(one.value));
  return task.memory().WriteArray(to, values);
}

void Remove(SemaphoreSet& set) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  for (Waiter* waiter : std::exchange(set.waiters, {})) {
    waiter->outcome = Errno{EIDRM};
    waiter->task.Wake();
  }
  for (auto& [pid, ids] : sets().to_undo) ids.erase(set.id);
  sets().semaphore_count -= static_cast<int>(set.semaphores.size());
  sets().table.Remove(set);
}

}  // namespace

Result<int> GetSemaphores(Task& task, key_t key, int count, int flags) {
  if (count < 0 || count > kSemMsl) return Errno{EINVAL};
  const auto size = static_cast<size_t>(count);
  absl::MutexLock lock(&mutex);
  Sets& all = sets();
  return all.table.Get(
      task.credentials(), key, flags,
      [&](const Object& old) {
        return static_cast<const SemaphoreSet&>(old).semaphores.size() >= size;
      },
      [&]() -> Result<std::shared_ptr<Object>> {
        if (count == 0) return Errno{EINVAL};
        if (all.semaphore_count + count > kSemMns) return Errno{ENOSPC};
        all.semaphore_count += count;
        auto set = std::make_shared<SemaphoreSet>();
        set->semaphores.resize(size);
        return set;
      });
}

Result<> OperateSemaphores(Task& task, int id, std::span<const sembuf> operations,
                           Deadline deadline) {
  Waiter waiter = {task, operations};
  std::shared_ptr<SemaphoreSet> set;
  {
    absl::MutexLock lock(&mutex);
    set = TRY(sets().table.Find(id));
    for (const sembuf& operation : operations) {
      if (operation.sem_num >= set->semaphores.size()) return Errno{EFBIG};
      if (operation.sem_flg & SEM_UNDO) UndoAtExit(task, id);
    }
    TRY(set->Check(task.credentials(), Alters(operations) ? kWrite : kRead));
    const Result<> applied = set->Apply(waiter);
    if (applied.ok()) set->ServeWaiters();
    if (!MustWait(applied, waiter)) return applied;
    TRY(task.RequireOwnThread());
    set->waiters.push_back(&waiter);
  }
  for (;;) {
    const Result<> waited = task.Block(deadline);
    absl::MutexLock lock(&mutex);
    if (waiter.outcome) return *waiter.outcome;
    if (waited.ok()) continue;
    set->waiters.remove(&waiter);
    return waited.Is(ETIMEDOUT) ? Errno{EAGAIN} : NotRestartable(waited.error());
  }
}

Result<int> ControlSemaphores(Task& task, int id, int number, int command, uint64_t argument) {
  if (id < 0) return Errno{EINVAL};
  const Credentials& caller = task.credentials();
  const GuestPtr<semid_ds> buffer(argument);
  absl::MutexLock lock(&mutex);
  const Table<SemaphoreSet>& table = sets().table;
  switch (command) {
    case IPC_INFO:
    case SEM_INFO:
      return WriteInfo(task, command, buffer.As<seminfo>());
    case SEM_STAT:
    case SEM_STAT_ANY:
      id = TRY(table.IdAt(id));
      [[fallthrough]];
    case IPC_STAT: {
      const auto set = TRY(table.Find(id, caller, command == SEM_STAT_ANY ? 0 : kRead));
      TRY(task.memory().Write(buffer, {.sem_perm = set->permissions,
                                       .sem_otime = set->operation_time,
                                       .sem_ctime = set->change_time,
                                       .sem_nsems = set->semaphores.size()}));
      return command == IPC_STAT ? 0 : id;
    }
    case GETVAL:
    case GETPID:
    case GETNCNT:
    case GETZCNT:
      return Query(*TRY(table.Find(id, caller, kRead)), number, command);
    case GETALL:
      TRY(GetAll(task, *TRY(table.Find(id, caller, kRead)), buffer.As<unsigned short>()));
      return 0;
    case SETVAL: {
      const auto value = static_cast<int>(argument);
      if (value < 0 || value > kSemVmx) return Errno{ERANGE};
      TRY(SetOne(task, *TRY(table.Find(id, caller, kWrite)), number, value));
      return 0;
    }
    case SETALL:
      TRY(SetAll(task, *TRY(table.Find(id, caller, kWrite)), buffer.As<unsigned short>()));
      return 0;
    case IPC_SET: {
      const semid_ds wanted = TRY(task.memory().Read(buffer));
      TRY(TRY(table.FindOwned(id, caller, CAP_SYS_ADMIN))->SetPermissions(wanted.sem_perm));
      return 0;
    }
    case IPC_RMID:
      Remove(*TRY(table.FindOwned(id, caller, CAP_SYS_ADMIN)));
      return 0;
    default:
      return Errno{EINVAL};
  }
}

std::string ListSemaphores() {
  std::string text =
      "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n";
  absl::MutexLock lock(&mutex);
  sets().table.ForEach([&](SemaphoreSet& set) {
    const ipc_perm& owner = set.permissions;
    absl::StrAppendFormat(&text, "%10d %10d  %4o %10u %5u %5u %5u %5u %10u %10u\n", owner.__key,
                          set.id, owner.mode, set.semaphores.size(), owner.uid, owner.gid,
                          owner.cuid, owner.cgid, set.operation_time, set.change_time);
  });
  return text;
}

}  // namespace kvmsbx::ipc
