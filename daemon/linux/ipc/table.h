// Keys, ids and permissions, as the three kinds of System V object share them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/synchronization/mutex.h>
#include <sys/ipc.h>

#include <ctime>
#include <map>
#include <memory>

#include "base/result.h"

namespace kvmsbx {

struct Credentials;

namespace ipc {

// Guards every System V object. It comes before an AddressSpace in the lock order.
ABSL_CONST_INIT extern absl::Mutex mutex;

inline constexpr int kRead = 4, kWrite = 2, kExecute = 1;

time_t Now();

struct Object {
  virtual ~Object() = default;

  // EACCES unless the caller has all of `access`.
  Result<> Check(const Credentials& caller, int access) const;
  // EPERM unless the caller may change or remove it.
  Result<> CheckOwner(const Credentials& caller, int capability) const;
  // IPC_SET.
  Result<> SetPermissions(const ipc_perm& wanted);

  int id = 0;
  ipc_perm permissions = {};
  time_t change_time = 0;
};

class ObjectTable {
 public:
  explicit ObjectTable(int limit) : limit_(limit) {}

  // What shmget, semget and msgget do. `suits` tests an object that exists already.
  Result<int> Get(const Credentials& caller, key_t key, int flags,
                  absl::FunctionRef<bool(const Object&)> suits,
                  absl::FunctionRef<Result<std::shared_ptr<Object>>()> create);
  Result<std::shared_ptr<Object>> Find(int id) const;
  Result<std::shared_ptr<Object>> FindByIndex(int index) const;
  // Frees its key.
  void Hide(Object& object);
  void Remove(Object& object);

  int size() const { return static_cast<int>(by_index_.size()); }
  int highest_index() const { return by_index_.empty() ? 0 : by_index_.rbegin()->first; }

 protected:
  std::map<int, std::shared_ptr<Object>> by_index_;

 private:
  const int limit_;
  std::map<key_t, Object*> by_key_;
  int next_id_ = 0;
};

template <typename Kind>
class Table : public ObjectTable {
 public:
  using ObjectTable::ObjectTable;

  Result<std::shared_ptr<Kind>> Find(int id) const {
    return std::static_pointer_cast<Kind>(TRY(ObjectTable::Find(id)));
  }
  Result<std::shared_ptr<Kind>> Find(int id, const Credentials& caller, int access) const {
    std::shared_ptr<Kind> object = TRY(Find(id));
    TRY(object->Check(caller, access));
    return object;
  }
  Result<std::shared_ptr<Kind>> FindOwned(int id, const Credentials& caller, int capability) const {
    std::shared_ptr<Kind> object = TRY(Find(id));
    TRY(object->CheckOwner(caller, capability));
    return object;
  }
  // For the *_STAT commands, which take an index.
  Result<int> IdAt(int index) const { return TRY(FindByIndex(index))->id; }

  // `visit` may remove the object that it is given.
  void ForEach(absl::FunctionRef<void(Kind&)> visit) const {
    for (auto next = by_index_.begin(); next != by_index_.end();) {
      const std::shared_ptr<Object> object = (next++)->second;
      visit(static_cast<Kind&>(*object));
    }
  }
};

}  // namespace ipc
}  // namespace kvmsbx
