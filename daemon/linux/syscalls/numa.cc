// Memory policies, on a machine whose one node is node 0: every valid policy is already obeyed.
#include <linux/mempolicy.h>

#include <algorithm>

#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/lookup.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kWordBits = 64;
constexpr uint64_t kMaxMaskBits = kPageSize * 8;

struct Nodes {
  bool ours = false;
  bool others = false;
};

// Linux reads one bit fewer than `max_node` says.
Result<Nodes> ReadNodes(Task& task, GuestPtr<uint64_t> mask, uint64_t max_node) {
  const uint64_t bits = max_node - 1;
  if (!mask || bits == 0) return Nodes{};
  if (bits > kMaxMaskBits) return Errno{EINVAL};
  std::vector<uint64_t> words = TRY(task.memory().ReadArray(mask, (bits - 1) / kWordBits + 1));
  if (bits % kWordBits != 0) words.back() &= (uint64_t{1} << bits % kWordBits) - 1;
  const bool ours = words[0] & 1;
  words[0] >>= 1;
  return Nodes{ours, !std::all_of(words.begin(), words.end(), std::logical_not())};
}

// Gives whether the policy names the node.
Result<bool> CheckPolicy(Task& task, int mode, GuestPtr<uint64_t> mask, uint64_t max_node) {
  const int flags = mode & MPOL_MODE_FLAGS;
  mode &= ~MPOL_MODE_FLAGS;
  if (mode < 0 || mode >= MPOL_MAX) return Errno{EINVAL};
  if ((flags & MPOL_F_STATIC_NODES) && (flags & MPOL_F_RELATIVE_NODES)) return Errno{EINVAL};
  if ((flags & MPOL_F_NUMA_BALANCING) && mode != MPOL_BIND) return Errno{EINVAL};
  const Nodes nodes = TRY(ReadNodes(task, mask, max_node));
  const bool takes_none = mode == MPOL_DEFAULT || mode == MPOL_LOCAL;
  const bool valid =
      nodes.ours || nodes.others
          ? !takes_none && (nodes.ours || (flags & MPOL_F_RELATIVE_NODES))
          : mode == MPOL_DEFAULT || ((takes_none || mode == MPOL_PREFERRED) && !flags);
  if (!valid) return Errno{EINVAL};
  return nodes.ours || nodes.others;
}

bool IsMapped(const AddressSpace& space, GuestAddr start, GuestAddr end) {
  uint64_t mapped = 0;
  if (start < end) {
    for (const Mapping& part : space.Mappings(start, end)) mapped += part.size();
  }
  return mapped == end - start;
}

bool IsMapped(const AddressSpace& space, GuestAddr address) {
  return IsMapped(space, PageFloor(address), PageFloor(address) + kPageSize);
}

Result<> SetPolicy(Task& task, int mode, GuestPtr<uint64_t> mask, uint64_t max_node) {
  const bool has_node = TRY(CheckPolicy(task, mode, mask, max_node));
  absl::MutexLock lock(&tasks_mutex);
  task.tuning.memory_policy = mode == MPOL_PREFERRED && !has_node ? MPOL_LOCAL : mode;
  task.tuning.memory_policy_has_node = has_node;
  return {};
}

Result<> GetPolicy(Task& task, GuestPtr<int> mode, GuestPtr<uint64_t> mask, uint64_t max_node,
                   GuestAddr address, uint64_t flags) {
  if (mask && (max_node == 0 || max_node - 1 > kMaxMaskBits)) return Errno{EINVAL};
  Tuning policy;
  if (flags == MPOL_F_MEMS_ALLOWED) {
    policy.memory_policy_has_node = true;
  } else if (flags & ~uint64_t{MPOL_F_NODE | MPOL_F_ADDR}) {
    return Errno{EINVAL};
  } else if (flags & MPOL_F_ADDR) {
    if (!IsMapped(task.space(), address)) return Errno{EFAULT};
  } else {
    absl::MutexLock lock(&tasks_mutex);
    policy = task.tuning;
    const bool interleaves = (policy.memory_policy & ~MPOL_MODE_FLAGS) == MPOL_INTERLEAVE;
    if (address != 0 || ((flags & MPOL_F_NODE) && !interleaves)) return Errno{EINVAL};
  }
  TRY(task.memory().WriteIfWanted(mode, flags & MPOL_F_NODE ? 0 : policy.memory_policy));
  if (!mask || max_node == 1) return {};
  std::vector<uint64_t> words((max_node - 2) / kWordBits + 1);
  words[0] = policy.memory_policy_has_node;
  return task.memory().WriteArray(mask, words);
}

Result<> CheckMoveFlags(const Task& task, unsigned flags, unsigned known) {
  if (flags & ~known) return Errno{EINVAL};
  if ((flags & MPOL_MF_MOVE_ALL) && !task.credentials().Can(CAP_SYS_NICE)) return Errno{EPERM};
  return {};
}

Result<> Mbind(Task& task, GuestAddr start, uint64_t size, int mode, GuestPtr<uint64_t> mask,
               uint64_t max_node, unsigned flags) {
  TRY(CheckPolicy(task, mode, mask, max_node));
  TRY(CheckMoveFlags(task, flags, MPOL_MF_VALID));
  const GuestAddr end = start + PageCeil(size);
  if (!IsPageAligned(start) || end < start) return Errno{EINVAL};
  return IsMapped(task.space(), start, end) ? Result<>() : Errno{EFAULT};
}

Result<> SetHomeNode(Task&, GuestAddr start, uint64_t size, uint64_t node, uint64_t flags) {
  const bool valid = IsPageAligned(start) && start + PageCeil(size) >= start && !node && !flags;
  return valid ? Result<>() : Errno{EINVAL};
}

Result<std::shared_ptr<AddressSpace>> SpaceOf(Task& task, pid_t tid) {
  absl::MutexLock lock(&tasks_mutex);
  const Task& target = *TRY(InspectableTask(task, tid == 0 ? task.tid() : tid));
  if (target.resources().space == nullptr) return Errno{EINVAL};
  return target.resources().space;
}

Result<> MigratePages(Task& task, pid_t tid, uint64_t max_node, GuestPtr<uint64_t> from,
                      GuestPtr<uint64_t> to) {
  TRY(ReadNodes(task, from, max_node));
  const Nodes nodes = TRY(ReadNodes(task, to, max_node));
  TRY(SpaceOf(task, tid));
  if (nodes.others && !task.credentials().Can(CAP_SYS_NICE)) return Errno{EPERM};
  return nodes.ours ? Result<>() : Errno{EINVAL};
}

Result<> MovePages(Task& task, pid_t tid, uint64_t count, GuestPtr<GuestAddr> pages,
                   GuestPtr<int> nodes, GuestPtr<int> status, unsigned flags) {
  TRY(CheckMoveFlags(task, flags, MPOL_MF_MOVE | MPOL_MF_MOVE_ALL));
  const std::shared_ptr<AddressSpace> space = TRY(SpaceOf(task, tid));
  for (uint64_t i = 0; i < count; ++i) {
    if (task.Interrupted()) return Errno::kRestartAlways;
    const GuestAddr page = TRY(task.memory().Read(pages + i));
    if (nodes && TRY(task.memory().Read(nodes + i)) != 0) return Errno{ENODEV};
    TRY(task.memory().Write(status + i, IsMapped(*space, page) ? 0 : -EFAULT));
  }
  return {};
}

const SyscallFamily kFamily(
    "Memory policy",
    {
        SYSCALL(set_mempolicy, SetPolicy),
        SYSCALL(get_mempolicy, GetPolicy),
        SYSCALL(mbind, Mbind).Partial("with one node it changes nothing, and it is not recorded"),
        SYSCALL(set_mempolicy_home_node, SetHomeNode).Partial("with one node it changes nothing"),
        SYSCALL(migrate_pages, MigratePages),
        SYSCALL(move_pages, MovePages).Partial("a mapped page counts as present").OwnThread(),
    });

}  // namespace
}  // namespace kvmsbx
