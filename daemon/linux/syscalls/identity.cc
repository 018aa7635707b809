// User and group ids, and capabilities.
#include <linux/limits.h>

#include <algorithm>

#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/capabilities.h"
#include "daemon/linux/task/lookup.h"

namespace kvmsbx {
namespace {

using Ids = Credentials::Ids;

constexpr uint32_t kUnchanged = ~uint32_t{0};

// The calls on user ids and on group ids differ only in this.
struct IdKind {
  Ids Credentials::*ids;
  int capability;
};
constexpr IdKind kUser = {&Credentials::uid, CAP_SETUID};
constexpr IdKind kGroup = {&Credentials::gid, CAP_SETGID};

// A process that has changed its identity may hold secrets of the old one.
void Commit(Task& task, Credentials next) {
  const Credentials& old = task.credentials();
  if (old.uid.effective != next.uid.effective || old.uid.filesystem != next.uid.filesystem ||
      old.gid.effective != next.gid.effective || old.gid.filesystem != next.gid.filesystem) {
    absl::MutexLock lock(&tasks_mutex);
    task.process().dumpable = false;
  }
  task.SetCredentials(std::move(next));
}

Result<> ChangeIds(Task& task, const IdKind& kind, uint32_t real, uint32_t effective,
                   uint32_t saved) {
  Credentials next = task.credentials();
  Ids& ids = next.*kind.ids;
  if (real != kUnchanged) ids.real = real;
  if (effective != kUnchanged) ids.effective = effective;
  if (saved != kUnchanged) ids.saved = saved;
  ids.filesystem = ids.effective;
  FollowUserChange(task.credentials().uid, next);
  Commit(task, std::move(next));
  return {};
}

template <const IdKind& kind>
Result<uint32_t> GetReal(Task& task) {
  return (task.credentials().*kind.ids).real;
}

template <const IdKind& kind>
Result<uint32_t> GetEffective(Task& task) {
  return (task.credentials().*kind.ids).effective;
}

template <const IdKind& kind>
Result<> GetAll(Task& task, GuestPtr<uint32_t> real, GuestPtr<uint32_t> effective,
                GuestPtr<uint32_t> saved) {
  const Ids& ids = task.credentials().*kind.ids;
  TRY(task.memory().Write(real, ids.real));
  TRY(task.memory().Write(effective, ids.effective));
  return task.memory().Write(saved, ids.saved);
}

template <const IdKind& kind>
Result<> SetId(Task& task, uint32_t id) {
  if (id == kUnchanged) return Errno{EINVAL};
  if (task.credentials().Can(kind.capability)) return ChangeIds(task, kind, id, id, id);
  const Ids& old = task.credentials().*kind.ids;
  if (id != old.real && id != old.saved) return Errno{EPERM};
  return ChangeIds(task, kind, kUnchanged, id, kUnchanged);
}

template <const IdKind& kind>
Result<> SetRealAndEffective(Task& task, uint32_t real, uint32_t effective) {
  const Ids& old = task.credentials().*kind.ids;
  if (!task.credentials().Can(kind.capability)) {
    if (real != kUnchanged && real != old.real && real != old.effective) return Errno{EPERM};
    if (effective != kUnchanged && !old.Holds(effective)) return Errno{EPERM};
  }
  const bool saves = real != kUnchanged || (effective != kUnchanged && effective != old.real);
  if (effective == kUnchanged) effective = old.effective;
  return ChangeIds(task, kind, real, effective, saves ? effective : kUnchanged);
}

template <const IdKind& kind>
Result<> SetAll(Task& task, uint32_t real, uint32_t effective, uint32_t saved) {
  const Credentials& old = task.credentials();
  for (uint32_t id : {real, effective, saved}) {
    if (id != kUnchanged && !(old.*kind.ids).Holds(id) && !old.Can(kind.capability)) {
      return Errno{EPERM};
    }
  }
  return ChangeIds(task, kind, real, effective, saved);
}

// Gives the old id whether or not it may be changed.
template <const IdKind& kind>
Result<uint32_t> SetFilesystem(Task& task, uint32_t id) {
  Credentials next = task.credentials();
  Ids& ids = next.*kind.ids;
  const uint32_t old = ids.filesystem;
  if (id != kUnchanged && (ids.Holds(id) || next.Can(kind.capability))) {
    ids.filesystem = id;
    FollowFilesystemUserChange(task.credentials().uid.filesystem, next);
    Commit(task, std::move(next));
  }
  return old;
}

Result<size_t> GetGroups(Task& task, int room, GuestPtr<gid_t> out) {
  const std::vector<gid_t>& groups = task.credentials().groups;
  if (room == 0) return groups.size();
  if (room < static_cast<int>(groups.size())) return Errno{EINVAL};
  TRY(task.memory().WriteArray(out, groups));
  return groups.size();
}

Result<> SetGroups(Task& task, unsigned count, GuestPtr<gid_t> in) {
  Credentials next = task.credentials();
  if (!next.Can(CAP_SETGID)) return Errno{EPERM};
  if (count > NGROUPS_MAX) return Errno{EINVAL};
  next.groups = TRY(task.memory().ReadArray(in, count));
  std::sort(next.groups.begin(), next.groups.end());
  if (count > 0 && next.groups.back() == kUnchanged) return Errno{EINVAL};
  task.SetCredentials(std::move(next));
  return {};
}

using CapabilityHeader = __user_cap_header_struct;
using CapabilityWord = __user_cap_data_struct;

// How many words the caller's version has. One that is unknown is overwritten with ours.
Result<size_t> CapabilityWordCount(Task& task, GuestPtr<CapabilityHeader> header) {
  switch (TRY(task.memory().Read(header.As<uint32_t>()))) {
    case _LINUX_CAPABILITY_VERSION_1:
      return _LINUX_CAPABILITY_U32S_1;
    case _LINUX_CAPABILITY_VERSION_2:
    case _LINUX_CAPABILITY_VERSION_3:
      return _LINUX_CAPABILITY_U32S_3;
    default:
      TRY(task.memory().Write(header.As<uint32_t>(), _LINUX_CAPABILITY_VERSION_3));
      return Errno{EINVAL};
  }
}

Result<> Capget(Task& task, GuestPtr<CapabilityHeader> header, GuestPtr<CapabilityWord> out) {
  const Result<size_t> count = CapabilityWordCount(task, header);
  if (!out && !count.Is(EFAULT)) return {};
  std::vector<CapabilityWord> words(TRY(count));
  const pid_t tid = TRY(task.memory().Read(header)).pid;
  if (tid < 0) return Errno{EINVAL};
  {
    absl::MutexLock lock(&tasks_mutex);
    const Credentials& target = TRY(TaskOrSelf(task, tid))->credentials();
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = {static_cast<uint32_t>(target.effective >> 32 * i),
                  static_cast<uint32_t>(target.permitted >> 32 * i),
                  static_cast<uint32_t>(target.inheritable >> 32 * i)};
    }
  }
  return task.memory().WriteArray(out, words);
}

Result<> Capset(Task& task, GuestPtr<CapabilityHeader> header, GuestPtr<CapabilityWord> in) {
  const size_t count = TRY(CapabilityWordCount(task, header));
  const pid_t tid = TRY(task.memory().Read(header)).pid;
  if (tid != 0 && tid != task.tid()) return Errno{EPERM};
  std::vector<CapabilityWord> words = TRY(task.memory().ReadArray(in, count));
  words.resize(_LINUX_CAPABILITY_U32S_3);
  const auto join = [&](uint32_t CapabilityWord::*set) {
    return (uint64_t{words[1].*set} << 32 | words[0].*set) & Credentials::kAllCapabilities;
  };

  const Credentials& old = task.credentials();
  Credentials next = old;
  next.effective = join(&CapabilityWord::effective);
  next.permitted = join(&CapabilityWord::permitted);
  next.inheritable = join(&CapabilityWord::inheritable);
  const uint64_t may_inherit =
      old.inheritable | (old.Can(CAP_SETPCAP) ? old.bounding : old.bounding & old.permitted);
  if ((next.inheritable & ~may_inherit) || (next.permitted & ~old.permitted) ||
      (next.effective & ~next.permitted)) {
    return Errno{EPERM};
  }
  next.ambient &= next.permitted & next.inheritable;
  task.SetCredentials(std::move(next));
  return {};
}

const SyscallFamily kFamily("Identity", {
                                            SYSCALL(getuid, GetReal<kUser>),
                                            SYSCALL(getgid, GetReal<kGroup>),
                                            SYSCALL(geteuid, GetEffective<kUser>),
                                            SYSCALL(getegid, GetEffective<kGroup>),
                                            SYSCALL(getresuid, GetAll<kUser>),
                                            SYSCALL(getresgid, GetAll<kGroup>),
                                            SYSCALL(setuid, SetId<kUser>),
                                            SYSCALL(setgid, SetId<kGroup>),
                                            SYSCALL(setreuid, SetRealAndEffective<kUser>),
                                            SYSCALL(setregid, SetRealAndEffective<kGroup>),
                                            SYSCALL(setresuid, SetAll<kUser>),
                                            SYSCALL(setresgid, SetAll<kGroup>),
                                            SYSCALL(setfsuid, SetFilesystem<kUser>),
                                            SYSCALL(setfsgid, SetFilesystem<kGroup>),
                                            SYSCALL(getgroups, GetGroups),
                                            SYSCALL(setgroups, SetGroups),
                                            SYSCALL(capget, Capget),
                                            SYSCALL(capset, Capset),
                                        });

}  // namespace
}  // namespace kvmsbx
