// Compares two ways to do copy-on-write, on repeated forks of a 256 MiB heap whose parent then
// writes scattered pages. It drives vcpu/ directly, and counts only the parent's side.
//
//   memfd:  freeze dirty pages into a memfd and map it privately; the host copies on write.
//   frames: take write permission away in the guest's page tables; the monitor copies on a fault.
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <ctime>
#include <set>

#include "vcpu/page_tables.h"
#include "vcpu/vcpu.h"
#include "vcpu/vm.h"

namespace kvmsbx::vcpu {
namespace {

constexpr uint64_t kCode = 0x400000, kHeap = uint64_t{1} << 32;
constexpr uint64_t kPages = 65536, kStride = 40503, kHeapBytes = kPages * kPageBytes;
constexpr uint64_t kReadable = pte::kPresent | pte::kUser | pte::kAccessed | pte::kDirty;
constexpr int kForks = 5;

// Writes to %rsi pages of the heap at %rdi, from page %rax on, %rdx apart. Then it halts.
constexpr uint8_t kWriter[] = {0x0f, 0xb7, 0xc8,        // movzwl %ax, %ecx
                               0x48, 0xc1, 0xe1, 0x0c,  // shl $12, %rcx
                               0xfe, 0x04, 0x0f,        // incb (%rdi,%rcx)
                               0x01, 0xd0,              // add %edx, %eax
                               0xff, 0xce,              // dec %esi
                               0x75, 0xf0,              // jnz to the start
                               0xf4};                   // hlt

double Milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

class Trial {
 public:
  Trial(int kvm, bool by_frames)
      : by_frames_(by_frames),
        vm_(Vm::Create(kvm).value()),
        vcpu_(Vcpu::Create(*vm_, 0).value()),
        tables_(*PageTables::Create(*vm_)),
        code_(Blocks(kBlockBytes)),
        heap_(Blocks(kHeapBytes)),
        spare_(Blocks(2 * kHeapBytes)) {
    std::memcpy(vm_->memory().Host(code_), kWriter, sizeof kWriter);
    Map(kCode, code_ | kReadable);
    vm_->memory().Populate({heap_, kHeapBytes});
    for (uint64_t page = 0; page < kPages; ++page) {
      Map(kHeap + page * kPageBytes, (heap_ + page * kPageBytes) | kReadable | pte::kWritable);
    }
    Write(kPages);
  }

  void Fork() { by_frames_ ? WriteProtect() : Freeze(); }

  void Write(uint64_t count) {
    Registers registers = {
        {.rax = next_, .rdx = kStride, .rsi = count, .rdi = kHeap, .rip = kCode}};
    for (; count > 0; --count, next_ += kStride) dirty_.insert(next_ % kPages);
    for (;;) {
      const Exit exit = vcpu_->Run({.root = tables_->root()}, registers);
      if (exit.vector != Vector::kPageFault) return;
      const PhysAddr old = tables_->Get(exit.address) & pte::kAddress;
      std::memcpy(vm_->memory().Host(spare_), vm_->memory().Host(old), kPageBytes);
      Map(exit.address, spare_ | kReadable | pte::kWritable);
      vm_->memory().Invalidate({old, kPageBytes});
      spare_ += kPageBytes;
    }
  }

 private:
  PhysAddr Blocks(uint64_t bytes) {
    const PhysAddr first = *vm_->memory().AllocateBlock();
    for (; bytes > kBlockBytes; bytes -= kBlockBytes) (void)vm_->memory().AllocateBlock();
    return first;
  }

  void Map(uint64_t address, uint64_t entry) {
    (*tables_->FindOrAdd(address))->Replace(LeafTable::IndexOf(address), entry);
  }

  void WriteProtect() {
    for (uint64_t address = kHeap; address < kHeap + kHeapBytes; address += kPageBytes) {
      Map(address, tables_->Get(address) & ~pte::kWritable);
    }
    vm_->memory().Invalidate({heap_, spare_ - heap_});
    dirty_.clear();
  }

  // At its best: the dirty pages are known for free, and no earlier child still needs the memfd.
  void Freeze() {
    uint8_t* heap = vm_->memory().Host(heap_);
    for (const uint64_t page : std::exchange(dirty_, {})) {
      const auto offset = static_cast<off_t>(page * kPageBytes);
      if (pwrite(frozen_.get(), heap + offset, kPageBytes, offset) < 0) abort();
    }
    if (mmap(heap, kHeapBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, frozen_.get(), 0) ==
        MAP_FAILED) {
      abort();
    }
  }

  const bool by_frames_;
  const std::unique_ptr<Vm> vm_;
  const std::unique_ptr<Vcpu> vcpu_;
  const std::unique_ptr<PageTables> tables_;
  const UniqueFd frozen_{memfd_create("frozen", 0)};
  const PhysAddr code_, heap_;
  PhysAddr spare_;
  uint64_t next_ = 0;
  std::set<uint64_t> dirty_;
};

void Compare(int kvm, bool by_frames, uint64_t writes) {
  Trial trial(kvm, by_frames);
  double first = 0, later = 0, writing = 0;
  for (int round = 0; round < kForks; ++round) {
    const double start = Milliseconds();
    trial.Fork();
    const double forked = Milliseconds();
    trial.Write(writes);
    (round == 0 ? first : later) += forked - start;
    writing += Milliseconds() - forked;
  }
  printf("%-6s %5lu writes: first fork %6.1f ms, later forks %5.1f ms, writes %6.1f ms\n",
         by_frames ? "frames" : "memfd", writes, first, later / (kForks - 1), writing / kForks);
}

}  // namespace
}  // namespace kvmsbx::vcpu

int main() {
  const int kvm = open("/dev/kvm", O_RDWR);
  if (kvm < 0) {
    perror("/dev/kvm");
    return 1;
  }
  for (const uint64_t writes : {100UL, 2000UL}) {
    for (const bool by_frames : {false, true}) kvmsbx::vcpu::Compare(kvm, by_frames, writes);
  }
}
