#include "vcpu/system_area.h"

#include <cstring>

extern "C" const uint8_t kvmsbx_stub_start[], kvmsbx_stub_end[];
extern "C" const uint8_t kvmsbx_vdso_start[], kvmsbx_vdso_end[];

namespace kvmsbx::vcpu {
namespace {

constexpr uint64_t kUserCode = pte::kUser;
constexpr uint64_t kUserConstants = pte::kUser | pte::kNoExecute;
constexpr uint64_t kRingZeroData = pte::kWritable | pte::kNoExecute;

struct [[gnu::packed]] TaskState {
  uint32_t reserved0;
  uint64_t ring_stacks[3];
  uint64_t reserved1;
  uint64_t interrupt_stacks[7];
  uint8_t reserved2[10];
  uint16_t io_map_offset;
  uint8_t io_map[24];  // A set bit forbids a port to ring 3, as does the end of the segment.
};
static_assert(sizeof(TaskState) == SystemArea::kTaskStateLimit + 1);

struct InterruptGate {
  uint16_t offset_low, selector;
  uint8_t stack, attributes;
  uint16_t offset_middle;
  uint32_t offset_high, reserved;
};

// A gate finds the thread's slot with no register to spare. All operands are relative to %rip.
struct [[gnu::packed]] GateCode {
  uint8_t save_stack[3] = {0x48, 0x89, 0x25};  // mov %rsp, saved
  int32_t saved;
  uint8_t load_stack[3] = {0x48, 0x8d, 0x25};  // lea frame_end, %rsp
  int32_t frame_end;
  uint8_t jump = 0xe9;  // jmp entry
  int32_t entry;
};

}  // namespace

const StubHeader& SystemArea::stub() {
  return *reinterpret_cast<const StubHeader*>(kvmsbx_stub_start);
}

std::span<const uint8_t> SystemArea::vdso() { return {kvmsbx_vdso_start, kvmsbx_vdso_end}; }

Result<std::unique_ptr<SystemArea>> SystemArea::Create(PhysicalMemory& memory, TablePool& tables) {
  std::unique_ptr<SystemArea> area(new SystemArea(memory));
  for (size_t i = 0; i < area->blocks_.size(); ++i) {
    area->blocks_[i] = TRY(memory.AllocateBlock());
    area->tables_[i] = {kUserTop + i * kBlockBytes, TRY(tables.Allocate())};
  }
  std::copy(kvmsbx_stub_start, kvmsbx_stub_end, area->At<uint8_t>(kStubAddress));
  area->Map(kStubAddress, kStubMaxSize, kUserCode);
  area->Map(kGatesAddress, kMaxSlots * kGateSize, kUserCode);
  area->Map(kCommonAddress, kPageBytes, kUserConstants);
  area->Map(kDescriptorsAddress, kPageBytes, kRingZeroData);
  area->Map(kProcessorsAddress, kMaxProcessors * kPageBytes, kRingZeroData);
  area->WriteDescriptors();
  return area;
}

PhysAddr SystemArea::Physical(uint64_t address) const {
  return blocks_[(address - kUserTop) / kBlockBytes] + address % kBlockBytes;
}

void SystemArea::Map(uint64_t address, uint64_t size, uint64_t rights) {
  auto* entries = memory_.Host<uint64_t>(tables_[(address - kUserTop) / kBlockBytes].second);
  for (uint64_t page = address; page < address + size; page += kPageBytes) {
    entries[page / kPageBytes % kPagesPerTable] =
        Physical(page) | rights | pte::kPresent | pte::kAccessed | pte::kDirty;
  }
}

void SystemArea::WriteDescriptors() {
  auto* gdt = At<uint64_t>(kGdtAddress);
  gdt[selector::kKernelCode / 8] = 0x00af'9b00'0000'ffff;
  gdt[selector::kKernelData / 8] = 0x00cf'9300'0000'ffff;
  gdt[selector::kUserData / 8] = 0x00cf'f300'0000'ffff;
  gdt[selector::kUserCode / 8] = 0x00af'fb00'0000'ffff;

  constexpr uint8_t kPresentInterruptGate = 0x8e, kFromRingThree = 0x60;
  auto* idt = At<InterruptGate>(kIdtAddress);
  for (uint8_t vector = 0; vector < 32; ++vector) {
    const uint64_t entry =
        kStubAddress + stub().exception_entries + uint64_t{vector} * kExceptionEntrySize;
    const bool open = Vector{vector} == Vector::kBreakpoint || Vector{vector} == Vector::kOverflow;
    idt[vector] = {
        .offset_low = static_cast<uint16_t>(entry),
        .selector = selector::kKernelCode,
        .stack = 1,
        .attributes = static_cast<uint8_t>(kPresentInterruptGate | (open ? kFromRingThree : 0)),
        .offset_middle = static_cast<uint16_t>(entry >> 16),
        .offset_high = static_cast<uint32_t>(entry >> 32)};
  }
}

uint64_t SystemArea::AddProcessor(uint32_t index) {
  const uint64_t page = kProcessorsAddress + index * kPageBytes;
  TaskState& state = *At<TaskState>(page);
  state.ring_stacks[0] = state.interrupt_stacks[0] = page + kPageBytes;
  state.io_map_offset = offsetof(TaskState, io_map);
  std::memset(state.io_map, 0xff, sizeof state.io_map);
  state.io_map[EXIT_PORT / 8] = static_cast<uint8_t>(~(1U << EXIT_PORT % 8));
  return page;
}

const ExceptionFrame& SystemArea::exception_frame(uint32_t processor) const {
  return *At<ExceptionFrame>(kProcessorsAddress + (processor + 1) * kPageBytes -
                             sizeof(ExceptionFrame));
}

uint64_t SystemArea::Gate(uint32_t slot) {
  absl::MutexLock lock(&mutex_);
  for (; gate_count_ <= slot; ++gate_count_) {
    const uint64_t gate = kGatesAddress + gate_count_ * kGateSize;
    const uint64_t page = SlotAddress(gate_count_);
    const auto relative = [gate](uint64_t target, size_t next_instruction) {
      return static_cast<int32_t>(target - (gate + next_instruction));
    };
    *At<GateCode>(gate) = {
        .saved = relative(page + SLOT_RSP, offsetof(GateCode, load_stack)),
        .frame_end = relative(page + SLOT_FRAME_END, offsetof(GateCode, jump)),
        .entry = relative(kStubAddress + stub().syscall_entry, sizeof(GateCode))};
  }
  return kGatesAddress + slot * kGateSize;
}

}  // namespace kvmsbx::vcpu
