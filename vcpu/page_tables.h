// The page tables of one guest process. The caller serialises changes.
//
// Each entry exists twice: in the table that the processor walks, and in the monitor's own record,
// which alone is trusted. KVM would miss the removal of a table from a live tree, so that is
// done rarely, in bulk.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "vcpu/physical_memory.h"

namespace kvmsbx::vcpu {

class Vm;

// The entries for one aligned 2 MiB of addresses.
class LeafTable {
 public:
  LeafTable(PhysAddr table, uint64_t* live) : table_(table), live_(live) {}

  PhysAddr table() const { return table_; }

  static size_t IndexOf(uint64_t address) { return address / kPageBytes % kPagesPerTable; }

  // As last set. An entry that is not present may still hold an address and software bits.
  uint64_t Get(size_t index) const { return record_[index]; }

  // The accessed and dirty bits as the processor has left them.
  uint64_t UseBits(size_t index) const {
    return __atomic_load_n(&live_[index], __ATOMIC_RELAXED) & (pte::kAccessed | pte::kDirty);
  }

  // For an entry that is not present.
  void Set(size_t index, uint64_t entry) {
    record_[index] = entry;
    __atomic_store_n(&live_[index], Live(entry), __ATOMIC_RELEASE);
  }

  // Returns the use bits of the old entry. If it was accessed, vCPUs go on using it until its
  // target is invalidated: see PhysicalMemory.
  uint64_t Replace(size_t index, uint64_t entry) {
    record_[index] = entry;
    return __atomic_exchange_n(&live_[index], Live(entry), __ATOMIC_SEQ_CST) &
           (pte::kAccessed | pte::kDirty);
  }

  bool empty() const { return record_ == decltype(record_){}; }

 private:
  static uint64_t Live(uint64_t entry) {
    return (entry & pte::kPresent) != 0 ? entry & ~pte::kSoftware : 0;
  }

  std::array<uint64_t, kPagesPerTable> record_ = {};
  PhysAddr table_;
  uint64_t* live_;
};

class PageTables {
 public:
  using Leaves = std::map<uint64_t, LeafTable>;  // By first address.

  // Maps the system area and nothing else.
  static Result<std::unique_ptr<PageTables>> Create(Vm& vm);
  PageTables(const PageTables&) = delete;
  PageTables& operator=(const PageTables&) = delete;
  ~PageTables();

  PhysAddr root() const { return tables_.front(); }
  Leaves& leaves() { return leaves_; }
  const Leaves& leaves() const { return leaves_; }

  // The record for `address`, or zero.
  uint64_t Get(uint64_t address) const;
  LeafTable* Find(uint64_t address);
  Result<LeafTable*> FindOrAdd(uint64_t address);

  // Does nothing until the tree has doubled since it last looked.
  void DropEmptyTables();

  // A leaf table can pass from a tree that no vCPU will run on again to an empty place in another.
  LeafTable Detach(uint64_t base);
  Result<LeafTable*> Attach(uint64_t base, const LeafTable& leaf);

 private:
  explicit PageTables(Vm& vm) : vm_(vm) {}
  Result<PhysAddr> NewTable();
  // The table at `level` (2 is a page directory) that covers `address`, made if need be.
  Result<PhysAddr> Directory(int level, uint64_t address);
  void Unlink(int level, uint64_t address);
  Result<> Link(int level, uint64_t address, PhysAddr child);

  Vm& vm_;
  std::vector<PhysAddr> tables_;
  std::map<std::pair<int, uint64_t>, PhysAddr> directories_;
  Leaves leaves_;
  size_t next_review_ = 1024;
};

}  // namespace kvmsbx::vcpu
