// What the monitor and the code that it puts inside the guest agree on.
//
// The guest can write anything into a Slot. So the monitor takes from one only what concerns that
// thread's own state, and copies it before it looks at it.
#pragma once

// Offsets and values that entry.S needs too.
#define SLOT_FPU 0x100
#define SLOT_CONTEXT 0xbc0
#define SLOTS_SHIFT 28
#define SLOTS_TAG 0x7fffd
#define SLOT_FRAME_END 0xfd8
#define SLOT_STATE 0xf80
#define SLOT_RSP 0xfd8
#define SLOT_ATTENTION 0xfe0
#define EXIT_PORT 0x40
#define FIRST_EXCEPTION_PORT 0x80
#define STUB_FINISHED 0
#define STUB_UNFINISHED 1
#define STUB_NEEDS_CONTEXT 2

#ifndef __ASSEMBLER__

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace kvmsbx::vcpu {

// The top gibibyte of every address space is the system area. Programs end below it.
inline constexpr uint64_t kUserTop = 0x7fff'c000'0000;
inline constexpr uint64_t kStubAddress = kUserTop + 0x1000;
inline constexpr uint64_t kStubMaxSize = 0x8000;
inline constexpr uint64_t kCommonAddress = kUserTop + 0x10000;
inline constexpr uint64_t kDescriptorsAddress = kUserTop + 0x11000;
inline constexpr uint64_t kProcessorsAddress = kUserTop + 0x100000;  // A page for each vCPU.
inline constexpr uint64_t kGatesAddress = kUserTop + 0x200000;       // A gate for each slot.
inline constexpr uint64_t kSlotsAddress = kUserTop + 0x1000'0000;    // A page for each slot.
inline constexpr uint32_t kMaxProcessors = 256;
inline constexpr uint32_t kMaxSlots = 65536;
inline constexpr uint64_t kGateSize = 32;
static_assert(kSlotsAddress == uint64_t{SLOTS_TAG} << SLOTS_SHIFT);

// A rewritten call finds its slot through the GS base, while the program has no use for that.
constexpr bool IsSlotAddress(uint64_t address) { return address >> SLOTS_SHIFT == SLOTS_TAG; }
constexpr uint64_t SlotAddress(uint32_t index) { return kSlotsAddress + uint64_t{index} * 4096; }

// Offsets into the stub's image.
struct StubHeader {
  uint32_t syscall_entry;
  uint32_t exception_entries;  // kExceptionEntrySize bytes for each vector.
  uint32_t copy_start;         // A fault in [copy_start, copy_failed) goes on at copy_failed.
  uint32_t copy_failed;
  uint32_t return_start;  // In [return_start, return_end) the call is over and its Frame is whole.
  uint32_t return_end;
  uint32_t context_start;  // In [context_start, context_end) the slot's Context is the truth.
  uint32_t context_end;
  uint32_t rewritten_entry;  // Expects in %r11 the address after the `syscall`.
  uint32_t no_slot;          // Where that entry faults if the GS base is not a slot.
  uint32_t trial;            // Makes %rbx calls that the stub answers, then leaves.
};
inline constexpr uint32_t kExceptionEntrySize = 4;

enum class CallState : uint64_t {
  kIdle,    // Not in the mailbox: the stub has it, or it is for the thread's own host thread.
  kPosted,  // Either side may still take it.
  kPostedWithContext,  // The same, with all of the thread's registers in the slot.
  kClaimed,            // The mailbox thread is running it.
  kDone,               // Its result is in Frame::rax.
  kDoneWithContext,    // The registers to go on with are in the slot.
  kMissed,             // Taken back, as nobody claimed it in time.
  kBounced,            // Given back, as it would block.
};

// The registers that a system call uses or clobbers, in the order that entry.S pushes them.
struct Frame {
  uint64_t rax;
  uint64_t args[6];
  uint64_t rip;
  uint64_t rflags;
  uint64_t finished;  // Nonzero once %rax is the result.
  uint64_t rsp;
};

// The order of kvm_regs, then the segment bases.
struct Context {
  uint64_t registers[18];
  uint64_t fs_base, gs_base;
};

struct SiteCount {
  uint32_t site;
  uint32_t calls;
};

// One thread's page, mapped only in its own process.
struct Slot {
  // Written by the monitor.
  std::atomic<uint32_t> pid, tid, parent_pid;
  std::atomic<uint32_t> uid, euid, gid, egid;
  // Signals that may be pending. Unblocking one is left to the monitor.
  std::atomic<uint64_t> pending_signals;

  // Written by both.
  alignas(64) std::atomic<uint64_t> blocked_signals;

  // A `syscall` instruction that has run often enough to be worth rewriting.
  std::atomic<uint64_t> hot_site;

  // The stub's own.
  int32_t futex_credit;
  alignas(64) SiteCount sites[16];

  alignas(64) uint8_t fpu[SLOT_CONTEXT - SLOT_FPU];
  Context context;
  alignas(64) uint8_t stack[SLOT_STATE - SLOT_CONTEXT - 192];

  // The state, the call's number and its arguments share one cache line.
  std::atomic<CallState> state;
  Frame frame;
  // Nonzero: leave the guest before going back to the program.
  std::atomic<uint32_t> attention;
};
static_assert(offsetof(Slot, fpu) == SLOT_FPU && offsetof(Slot, context) == SLOT_CONTEXT);
static_assert(offsetof(Slot, state) == SLOT_STATE && SLOT_STATE % 64 == 0);
static_assert(offsetof(Slot, frame.rsp) == SLOT_RSP && SLOT_RSP == SLOT_FRAME_END);
static_assert(offsetof(Slot, attention) == SLOT_ATTENTION && sizeof(Slot) == 4096);

// Turns the time stamp counter into clocks, for a short while.
struct ClockScale {
  static constexpr int kShift = 32;

  std::atomic<uint64_t> sequence;  // Odd during an update.
  std::atomic<uint64_t> base_ticks;
  std::atomic<uint64_t> valid_ticks;  // How far past base_ticks this holds.
  std::atomic<uint64_t> multiplier;
  std::atomic<int64_t> base_nanos;
  std::atomic<int64_t> realtime_offset;
  std::atomic<int64_t> boottime_offset;

  // False if the scale is out of date. `offset` is one of the members above, or null.
  bool Read(const std::atomic<int64_t>* offset, int64_t& nanos) const {
    const uint64_t before = sequence.load(std::memory_order_acquire);
    asm volatile("lfence");
    const uint64_t ticks = __builtin_ia32_rdtsc() - base_ticks;
    if (ticks >= valid_ticks) return false;
    nanos = base_nanos + static_cast<int64_t>(ticks * multiplier >> kShift);
    if (offset != nullptr) nanos += *offset;
    return before % 2 == 0 && sequence == before;
  }
};

// The page that every process can read and none can write.
struct Common {
  ClockScale clock;
  // A bit for each system call that the monitor wants to see even if the stub could answer it.
  alignas(64) std::atomic<uint64_t> watched_calls[8];
  // A bit for each that is not worth posting.
  std::atomic<uint64_t> exit_only_calls[8];
  // A bit for each that is posted with the thread's registers.
  std::atomic<uint64_t> context_calls[8];
  // How long the stub spins for the mailbox thread to claim a call, and then to finish it.
  std::atomic<uint64_t> claim_ticks;
  std::atomic<uint64_t> finish_ticks;
  // How long it spins for a futex word to change.
  std::atomic<uint64_t> futex_ticks;
  std::atomic<bool> can_save_context;
  std::atomic<bool> wants_hot_sites;
  alignas(64) std::atomic<bool> mailbox_awake;
  // How many threads sleep on words with each FutexBucket. A sleeper is counted before its word is
  // read, so a waker who finds none here has nothing to do.
  alignas(64) std::atomic<uint32_t> futex_sleepers[512];

  static size_t FutexBucket(uint64_t address) { return address / 4 % 512; }

  static bool Has(const std::atomic<uint64_t> (&calls)[8], uint64_t number) {
    return number >= 512 || (calls[number / 64].load() >> number % 64 & 1) != 0;
  }
};

// Only inside the guest.
inline const Common& GuestCommon() {
  return *reinterpret_cast<const Common*>(kCommonAddress);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace kvmsbx::vcpu

#endif
