#include "vcpu/page_tables.h"

#include <algorithm>

#include "vcpu/vm.h"

namespace kvmsbx::vcpu {
namespace {

constexpr int kRootLevel = 4;
// Rights are decided by leaf entries alone.
constexpr uint64_t kLinkBits = pte::kPresent | pte::kWritable | pte::kUser | pte::kAccessed;

// The address bits below those that index a table at `level`.
constexpr int ShiftOf(int level) { return 3 + 9 * level; }

}  // namespace

Result<std::unique_ptr<PageTables>> PageTables::Create(Vm& vm) {
  std::unique_ptr<PageTables> tables(new PageTables(vm));
  TRY(tables->NewTable());
  for (const auto& [address, table] : vm.system().shared_tables()) {
    TRY(tables->Link(2, address, table));
  }
  return tables;
}

PageTables::~PageTables() { vm_.tables().Retire(tables_); }

Result<PhysAddr> PageTables::NewTable() {
  return tables_.emplace_back(TRY(vm_.tables().Allocate()));
}

Result<PhysAddr> PageTables::Directory(int level, uint64_t address) {
  if (level == kRootLevel) return root();
  const std::pair key(level, address >> ShiftOf(level + 1));
  if (auto found = directories_.find(key); found != directories_.end()) return found->second;
  const PhysAddr table = TRY(NewTable());
  TRY(Link(level + 1, address, table));
  return directories_[key] = table;
}

Result<> PageTables::Link(int level, uint64_t address, PhysAddr child) {
  auto* entries = vm_.memory().Host<uint64_t>(TRY(Directory(level, address)));
  __atomic_store_n(&entries[(address >> ShiftOf(level)) % kPagesPerTable], child | kLinkBits,
                   __ATOMIC_RELEASE);
  return {};
}

void PageTables::Unlink(int level, uint64_t address) {
  auto* entries = vm_.memory().Host<uint64_t>(*Directory(level, address));
  __atomic_store_n(&entries[(address >> ShiftOf(level)) % kPagesPerTable], 0, __ATOMIC_RELEASE);
}

void PageTables::DropEmptyTables() {
  if (tables_.size() < next_review_) return;
  std::vector<PhysAddr> dropped;
  std::erase_if(leaves_, [&](const auto& entry) {
    if (!entry.second.empty()) return false;
    Unlink(2, entry.first);
    dropped.push_back(entry.second.table());
    return true;
  });
  // Lower levels come first, so each is unlinked while its parent is still there.
  for (auto next = directories_.begin(); next != directories_.end();) {
    const auto [level, number] = next->first;
    const uint64_t start = number << ShiftOf(level + 1), end = (number + 1) << ShiftOf(level + 1);
    if (end > kUserTop || leaves_.lower_bound(start) != leaves_.lower_bound(end)) {
      ++next;
      continue;
    }
    Unlink(level + 1, start);
    dropped.push_back(next->second);
    next = directories_.erase(next);
  }
  std::sort(dropped.begin(), dropped.end());
  std::erase_if(tables_, [&](PhysAddr table) {
    return std::binary_search(dropped.begin(), dropped.end(), table);
  });
  next_review_ = std::max(next_review_, 2 * tables_.size());
  if (dropped.empty()) return;
  vm_.memory().InvalidateAll();
  vm_.tables().Retire(dropped);
}

uint64_t PageTables::Get(uint64_t address) const {
  const auto found = leaves_.find(address & -kBlockBytes);
  return found == leaves_.end() ? 0 : found->second.Get(LeafTable::IndexOf(address));
}

LeafTable* PageTables::Find(uint64_t address) {
  const auto found = leaves_.find(address & -kBlockBytes);
  return found == leaves_.end() ? nullptr : &found->second;
}

Result<LeafTable*> PageTables::FindOrAdd(uint64_t address) {
  if (LeafTable* leaf = Find(address)) return leaf;
  const PhysAddr table = TRY(vm_.tables().Allocate());
  return Attach(address & -kBlockBytes, {table, vm_.memory().Host<uint64_t>(table)});
}

Result<LeafTable*> PageTables::Attach(uint64_t base, const LeafTable& leaf) {
  tables_.push_back(leaf.table());
  TRY(Link(2, base, leaf.table()));
  return &leaves_.try_emplace(base, leaf).first->second;
}

LeafTable PageTables::Detach(uint64_t base) {
  const Leaves::node_type node = leaves_.extract(base);
  std::erase(tables_, node.mapped().table());
  return node.mapped();
}

}  // namespace kvmsbx::vcpu
