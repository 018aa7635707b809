#include "vcpu/cpu_features.h"

#include <cpuid.h>

#include <algorithm>

#include "vcpu/fpu_state.h"

namespace kvmsbx::vcpu {
namespace {

constexpr uint32_t kFeatures = 1, kCaches = 4, kExtendedFeatures = 7, kTopology = 0xb, kXsave = 0xd;
constexpr uint32_t kExtendedBase = 0x8000'0000, kAddressSizes = 0x8000'0008;
constexpr uint32_t kAmdCaches = 0x8000'001d, kAvx10 = 0x24;
// x87, SSE, AVX and the three parts of AVX-512.
constexpr uint64_t kVectorComponents = 0xe7;

// Hidden, by leaf and register.
constexpr uint32_t kMonitor = 1 << 3, kVmx = 1 << 5, kSmx = 1 << 6, kPdcm = 1 << 15;
constexpr uint32_t kSgx = 1 << 2, kMpx = 1 << 14, kProcessorTrace = 1 << 25;
constexpr uint32_t kProtectionKeys = 3 << 3, kWaitPackage = 1 << 5, kShadowStack = 1 << 7;
constexpr uint32_t kFiveLevelPaging = 1 << 16, kEnqueue = 1 << 29;
constexpr uint32_t kBranchTracking = 1 << 20, kAmx = 1 << 22 | 3 << 24, kApx = 1 << 21;
constexpr uint32_t kSvm = 1 << 2, kMonitorX = 1 << 29, kXsaves = 1 << 3, kXfd = 1 << 4;

kvm_cpuid_entry2 Query(uint32_t leaf, uint32_t index) {
  kvm_cpuid_entry2 entry = {.function = leaf, .index = index};
  __cpuid_count(leaf, index, entry.eax, entry.ebx, entry.ecx, entry.edx);
  return entry;
}

uint32_t SubleafCount(uint32_t leaf) {
  switch (leaf) {
    case kCaches:
    case kAmdCaches:
      return 5;
    case kExtendedFeatures:
    case kTopology:
      return 3;
    case kXsave:
      return 8;
    default:
      return 1;
  }
}

void Hide(kvm_cpuid_entry2& entry) {
  if (entry.function == kFeatures) {
    entry.ecx &= ~(kMonitor | kVmx | kSmx | kPdcm);
  } else if (entry.function == kExtendedFeatures && entry.index == 0) {
    entry.ebx &= ~(kSgx | kMpx | kProcessorTrace);
    entry.ecx &= ~(kProtectionKeys | kWaitPackage | kShadowStack | kFiveLevelPaging | kEnqueue);
    entry.edx &= ~(kBranchTracking | kAmx);
  } else if (entry.function == kExtendedFeatures && entry.index == 1) {
    entry.edx &= ~kApx;
  } else if (entry.function == kXsave && entry.index == 0) {
    entry.eax &= kVectorComponents;
    entry.edx = 0;
  } else if (entry.function == kXsave && entry.index == 1) {
    entry.eax &= ~(kXsaves | kXfd);
    entry.ecx = entry.edx = 0;
  } else if (entry.function == kExtendedBase + 1) {
    entry.ecx &= ~(kSvm | kMonitorX);
  } else if (entry.function == kAddressSizes) {
    entry.eax = (entry.eax & 0xff) | 48 << 8;
  }
}

}  // namespace

absl::StatusOr<CpuFeatures> CpuFeatures::OfHost() {
  CpuFeatures features;
  const uint32_t last_basic = Query(0, 0).eax, last_extended = Query(kExtendedBase, 0).eax;
  // Leaves that describe power, counters and other things of a kernel's stay empty.
  for (const uint32_t leaf : {0U,
                              kFeatures,
                              2U,
                              kCaches,
                              kExtendedFeatures,
                              kTopology,
                              kXsave,
                              0x15U,
                              0x16U,
                              kAvx10,
                              kExtendedBase,
                              kExtendedBase + 1,
                              kExtendedBase + 2,
                              kExtendedBase + 3,
                              kExtendedBase + 4,
                              kExtendedBase + 5,
                              kExtendedBase + 6,
                              kExtendedBase + 7,
                              kAddressSizes,
                              kAmdCaches}) {
    if (leaf > (leaf < kExtendedBase ? last_basic : last_extended)) continue;
    for (uint32_t index = 0; index < SubleafCount(leaf); ++index) {
      kvm_cpuid_entry2& entry = features.leaves.emplace_back(Query(leaf, index));
      if (SubleafCount(leaf) > 1) entry.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
      Hide(entry);
    }
  }
  const auto find = [&features](uint32_t leaf, uint32_t index) {
    for (const kvm_cpuid_entry2& entry : features.leaves) {
      if (entry.function == leaf && entry.index == index) return entry;
    }
    return kvm_cpuid_entry2{};
  };
  if ((find(kFeatures, 0).ecx & bit_OSXSAVE) == 0) {
    return absl::FailedPreconditionError("the processor has no XSAVE, which kvmsbx needs");
  }
  uint32_t enabled = 0;
  asm("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
  features.xsave_components = enabled & kVectorComponents;
  features.xsave_size = FpuState::kMinimumSize;
  for (uint32_t component = 2; component < SubleafCount(kXsave); ++component) {
    if ((features.xsave_components >> component & 1) == 0) continue;
    const kvm_cpuid_entry2 entry = find(kXsave, component);
    features.xsave_size = std::max(features.xsave_size, entry.ebx + entry.eax);
  }
  FpuState host;
  __builtin_ia32_fxsave64(&host);
  features.mxcsr_mask = host.mxcsr_mask;
  features.basic_features = find(kFeatures, 0).edx;
  features.physical_address_bits = static_cast<int>(find(kAddressSizes, 0).eax & 0xff);
  features.has_fsgsbase = (find(kExtendedFeatures, 0).ebx & bit_FSGSBASE) != 0;
  features.has_bmi2 = (find(kExtendedFeatures, 0).ebx & bit_BMI2) != 0;
  return features;
}

}  // namespace kvmsbx::vcpu
