// Leaf page tables of programs and libraries, kept from processes that have ended.
//
// Under shadow paging each first touch of a file page costs a fault in KVM. KVM's shadow of a leaf
// table does not depend on where the table is linked, so a process that inherits one starts with
// those faults already taken.
#pragma once

#include <list>
#include <memory>
#include <optional>

#include "daemon/linux/memory/mapped_file.h"
#include "vcpu/page_tables.h"
#include "vcpu/table_pool.h"

namespace kvmsbx {

class LeafCache {
 public:
  // A file, and the offset in it that the table's first page would have.
  using Key = std::pair<std::shared_ptr<MappedFile>, uint64_t>;

  explicit LeafCache(vcpu::TablePool& tables) : tables_(tables) {}

  // The table may point only to pages of that file.
  void Put(Key key, const vcpu::LeafTable& leaf);
  std::optional<vcpu::LeafTable> Take(const Key& key);

 private:
  static constexpr size_t kMaxTables = 128;

  vcpu::TablePool& tables_;
  absl::Mutex mutex_;
  std::list<std::pair<Key, vcpu::LeafTable>> newest_first_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
