// The x87, SSE and AVX registers, in the standard XSAVE format.
#pragma once

#include <cstdint>

namespace kvmsbx::vcpu {

// The default value is what a program starts with.
struct alignas(64) FpuState {
  static constexpr uint32_t kLegacySize = 512;
  static constexpr uint32_t kMinimumSize = 576;
  static constexpr uint64_t kLegacyComponents = 3;

  // Whether XRSTOR would take it.
  bool IsWellFormed(uint32_t allowed_mxcsr) const {
    return (mxcsr & ~allowed_mxcsr) == 0 && (header_rest[0] | header_rest[1]) == 0;
  }

  uint16_t x87_control = 0x37f;
  uint16_t x87_status = 0;
  uint8_t x87_rest[20] = {};
  uint32_t mxcsr = 0x1f80;
  uint32_t mxcsr_mask = 0;
  uint8_t registers[432] = {};
  uint8_t software[48] = {};
  uint64_t components = kLegacyComponents;
  uint64_t header_rest[7] = {};
  uint8_t extended[4096 - kMinimumSize] = {};
};

}  // namespace kvmsbx::vcpu
