#include "daemon/linux/ipc/table.h"

#include <sys/stat.h>

#include <climits>

#include "daemon/linux/task/credentials.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx::ipc {
namespace {

// An id is an index, plus a count of how often the indices have come round.
constexpr int kIndices = 32768;

}  // namespace

ABSL_CONST_INIT absl::Mutex mutex(absl::kConstInit);

// Coarse, so that it is never ahead of what time() gives next.
time_t Now() { return ClockNow(CLOCK_REALTIME_COARSE).value_or(0) / kSecond; }

Result<> Object::Check(const Credentials& caller, int access) const {
  auto granted = static_cast<int>(permissions.mode);
  if (caller.uid.effective == permissions.uid || caller.uid.effective == permissions.cuid) {
    granted >>= 6;
  } else if (caller.InGroup(permissions.gid) || caller.InGroup(permissions.cgid)) {
    granted >>= 3;
  }
  if ((access & ~granted & S_IRWXO) != 0 && !caller.Can(CAP_IPC_OWNER)) return Errno{EACCES};
  return {};
}

Result<> Object::CheckOwner(const Credentials& caller, int capability) const {
  const uid_t uid = caller.uid.effective;
  if (uid == permissions.uid || uid == permissions.cuid || caller.Can(capability)) return {};
  return Errno{EPERM};
}

Result<> Object::SetPermissions(const ipc_perm& wanted) {
  if (wanted.uid == ~uid_t{0} || wanted.gid == ~gid_t{0}) return Errno{EINVAL};
  permissions.uid = wanted.uid;
  permissions.gid = wanted.gid;
  permissions.mode = (permissions.mode & ~mode_t{ACCESSPERMS}) | (wanted.mode & ACCESSPERMS);
  change_time = Now();
  return {};
}

Result<int> ObjectTable::Get(const Credentials& caller, key_t key, int flags,
                             absl::FunctionRef<bool(const Object&)> suits,
                             absl::FunctionRef<Result<std::shared_ptr<Object>>()> create) {
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    if ((flags & IPC_CREAT) && (flags & IPC_EXCL)) return Errno{EEXIST};
    if (!suits(*found->second)) return Errno{EINVAL};
    TRY(found->second->Check(caller, flags >> 6 | flags >> 3 | flags));
    return found->second->id;
  }
  if (key != IPC_PRIVATE && !(flags & IPC_CREAT)) return Errno{ENOENT};
  if (size() >= limit_) return Errno{ENOSPC};
  const std::shared_ptr<Object> object = TRY(create());
  do {
    object->id = std::exchange(next_id_, next_id_ == INT_MAX ? 0 : next_id_ + 1);
  } while (!by_index_.try_emplace(object->id % kIndices, object).second);
  object->permissions = {.__key = key,
                         .uid = caller.uid.effective,
                         .gid = caller.gid.effective,
                         .cuid = caller.uid.effective,
                         .cgid = caller.gid.effective,
                         .mode = static_cast<mode_t>(flags & ACCESSPERMS),
                         .__seq = static_cast<unsigned short>(object->id / kIndices)};
  object->change_time = Now();
  if (key != IPC_PRIVATE) by_key_[key] = object.get();
  return object->id;
}

Result<std::shared_ptr<Object>> ObjectTable::FindByIndex(int index) const {
  const auto found = by_index_.find(index % kIndices);
  if (index < 0 || found == by_index_.end()) return Errno{EINVAL};
  return found->second;
}

Result<std::shared_ptr<Object>> ObjectTable::Find(int id) const {
  std::shared_ptr<Object> object = TRY(FindByIndex(id));
  if (object->id != id) return Errno{EINVAL};
  return object;
}

void ObjectTable::Hide(Object& object) {
  by_key_.erase(std::exchange(object.permissions.__key, IPC_PRIVATE));
}

void ObjectTable::Remove(Object& object) {
  Hide(object);
  by_index_.erase(object.id % kIndices);
}

}  // namespace kvmsbx::ipc
