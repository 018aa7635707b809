// Names for the bits of x86-64 that the monitor sets or reads.
#pragma once

#include <cstdint>

namespace kvmsbx::vcpu {

inline constexpr uint64_t kPageBytes = 4096;
inline constexpr uint64_t kPagesPerTable = 512;
inline constexpr uint64_t kBlockBytes = kPageBytes * kPagesPerTable;
inline constexpr uint64_t kSyscallSize = 2;
inline constexpr uint64_t kCanonicalTop = uint64_t{1} << 47;

namespace pte {
inline constexpr uint64_t kPresent = 1 << 0;
inline constexpr uint64_t kWritable = 1 << 1;
inline constexpr uint64_t kUser = 1 << 2;
inline constexpr uint64_t kAccessed = 1 << 5;
inline constexpr uint64_t kDirty = 1 << 6;
inline constexpr uint64_t kNoExecute = uint64_t{1} << 63;
inline constexpr uint64_t kAddress = 0x000f'ffff'ffff'f000;
// The processor ignores these; the owner of a table gives them a meaning.
inline constexpr uint64_t kSoftware = 0x07f0'0000'0000'0e00;
}  // namespace pte

namespace rflags {
inline constexpr uint64_t kAlwaysSet = 1 << 1;
inline constexpr uint64_t kTrap = 1 << 8;
inline constexpr uint64_t kInterrupt = 1 << 9;
inline constexpr uint64_t kDirection = 1 << 10;
inline constexpr uint64_t kNestedTask = 1 << 14;
inline constexpr uint64_t kResume = 1 << 16;
inline constexpr uint64_t kAlignmentCheck = 1 << 18;
inline constexpr uint64_t kId = 1 << 21;
inline constexpr uint64_t kArithmetic = 0x8d5;
inline constexpr uint64_t kUserChangeable =
    kArithmetic | kTrap | kDirection | kResume | kAlignmentCheck | kId;
}  // namespace rflags

// Linux's selectors, since programs can read them.
namespace selector {
inline constexpr uint16_t kKernelCode = 0x10;
inline constexpr uint16_t kKernelData = 0x18;
inline constexpr uint16_t kSysretBase = 0x23;
inline constexpr uint16_t kUserData = 0x2b;
inline constexpr uint16_t kUserCode = 0x33;
inline constexpr uint16_t kTaskState = 0x40;
}  // namespace selector

enum class Vector : uint8_t {
  kDivideError = 0,
  kDebug = 1,
  kBreakpoint = 3,
  kOverflow = 4,
  kBoundRange = 5,
  kInvalidOpcode = 6,
  kDoubleFault = 8,
  kInvalidTss = 10,
  kSegmentNotPresent = 11,
  kStackFault = 12,
  kGeneralProtection = 13,
  kPageFault = 14,
  kX87Error = 16,
  kAlignmentCheck = 17,
  kSimdError = 19,
  kControlProtection = 21,
};

namespace fault_code {
inline constexpr uint64_t kPresent = 1 << 0;
inline constexpr uint64_t kWrite = 1 << 1;
inline constexpr uint64_t kUser = 1 << 2;
inline constexpr uint64_t kFetch = 1 << 4;
}  // namespace fault_code

}  // namespace kvmsbx::vcpu
