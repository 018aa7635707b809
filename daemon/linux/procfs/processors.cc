#include "daemon/linux/procfs/processors.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <cpuid.h>

#include <array>
#include <cstring>

#include "daemon/linux/kernel.h"

namespace kvmsbx {
namespace {

enum Register { kEax, kEbx, kEcx, kEdx };
using Registers = std::array<uint32_t, 4>;

constexpr uint32_t kExtended = 0x8000'0000;

// Zeros for a leaf that the processor lacks.
Registers Cpuid(uint32_t leaf, uint32_t index = 0) {
  Registers out = {};
  __get_cpuid_count(leaf, index, &out[kEax], &out[kEbx], &out[kEcx], &out[kEdx]);
  return out;
}

constexpr uint32_t Bits(uint32_t word, int first, int count) {
  return word >> first & ((1U << count) - 1);
}

std::string Characters(std::initializer_list<uint32_t> words) {
  const auto* bytes = reinterpret_cast<const char*>(words.begin());
  return {bytes, strnlen(bytes, words.size() * sizeof(uint32_t))};
}

// Linux's names for the features that programs can use. Those of a kernel's are left out.
std::string Flags() {
  std::string flags;
  const auto add = [&flags](uint32_t word, std::initializer_list<std::pair<int, const char*>> all) {
    for (const auto& [bit, name] : all) {
      if (Bits(word, bit, 1)) absl::StrAppend(&flags, " ", name);
    }
  };
  const Registers basic = Cpuid(1), extended = Cpuid(kExtended + 1), newer = Cpuid(7);
  // clang-format off
  add(basic[kEdx], {{0, "fpu"}, {4, "tsc"}, {6, "pae"}, {8, "cx8"}, {15, "cmov"}, {19, "clflush"},
                    {23, "mmx"}, {24, "fxsr"}, {25, "sse"}, {26, "sse2"}});
  add(extended[kEdx], {{11, "syscall"}, {20, "nx"}, {22, "mmxext"}, {27, "rdtscp"}, {29, "lm"}});
  if (Bits(Cpuid(kExtended + 7)[kEdx], 8, 1)) flags += " constant_tsc nonstop_tsc";
  add(basic[kEcx], {{0, "pni"}, {1, "pclmulqdq"}, {9, "ssse3"}, {12, "fma"}, {13, "cx16"},
                    {19, "sse4_1"}, {20, "sse4_2"}, {22, "movbe"}, {23, "popcnt"}, {25, "aes"},
                    {26, "xsave"}, {28, "avx"}, {29, "f16c"}, {30, "rdrand"}, {31, "hypervisor"}});
  add(extended[kEcx], {{0, "lahf_lm"}, {5, "abm"}, {6, "sse4a"}, {8, "3dnowprefetch"}});
  add(newer[kEbx], {{0, "fsgsbase"}, {3, "bmi1"}, {5, "avx2"}, {8, "bmi2"}, {9, "erms"},
                    {16, "avx512f"}, {17, "avx512dq"}, {18, "rdseed"}, {19, "adx"},
                    {21, "avx512ifma"}, {23, "clflushopt"}, {24, "clwb"}, {28, "avx512cd"},
                    {29, "sha_ni"}, {30, "avx512bw"}, {31, "avx512vl"}});
  add(Cpuid(0xd, 1)[kEax], {{0, "xsaveopt"}, {1, "xsavec"}, {2, "xgetbv1"}});
  add(Cpuid(7, 1)[kEax], {{4, "avx_vnni"}, {5, "avx512_bf16"}});
  add(newer[kEcx], {{1, "avx512vbmi"}, {6, "avx512_vbmi2"}, {8, "gfni"}, {9, "vaes"},
                    {10, "vpclmulqdq"}, {11, "avx512_vnni"}, {12, "avx512_bitalg"},
                    {14, "avx512_vpopcntdq"}, {22, "rdpid"}});
  add(newer[kEdx], {{4, "fsrm"}, {8, "avx512_vp2intersect"}, {23, "avx512_fp16"}});
  // clang-format on
  return flags;
}

// The rate of the time stamp counter, which is what Linux reports in a virtual machine.
double Megahertz() {
  constexpr Nanos kSample = 500 * kMicrosecond;
  const Nanos start = MonotonicNow();
  const uint64_t first = __builtin_ia32_rdtsc();
  Nanos elapsed = 0;
  while (elapsed < kSample) elapsed = MonotonicNow() - start;
  return static_cast<double>(__builtin_ia32_rdtsc() - first) * kMicrosecond /
         static_cast<double>(elapsed);
}

// The lines of cpuinfo that are the same for each processor, before and after those that are not.
std::pair<std::string, std::string> DescribeModel() {
  const Registers vendor = Cpuid(0), basic = Cpuid(1);
  const uint32_t signature = basic[kEax], line_size = Bits(basic[kEbx], 8, 8) * 8;
  std::string name;
  for (uint32_t leaf = kExtended + 2; leaf <= kExtended + 4; ++leaf) {
    const Registers part = Cpuid(leaf);
    name += Characters({part[kEax], part[kEbx], part[kEcx], part[kEdx]});
  }
  const double megahertz = Megahertz();
  const std::vector<ProcessorCache>& caches = ProcessorCaches();
  return {
      absl::StrFormat("vendor_id\t: %s\ncpu family\t: %u\nmodel\t\t: %u\nmodel name\t: %s\n"
                      "stepping\t: %u\ncpu MHz\t\t: %.3f\ncache size\t: %u KB\n",
                      Characters({vendor[kEbx], vendor[kEdx], vendor[kEcx]}),
                      Bits(signature, 8, 4) + Bits(signature, 20, 8),
                      Bits(signature, 4, 4) | Bits(signature, 16, 4) << 4,
                      absl::StripAsciiWhitespace(name), Bits(signature, 0, 4), megahertz,
                      caches.empty() ? 0 : caches.back().size >> 10),
      absl::StrFormat("fpu\t\t: yes\nfpu_exception\t: yes\ncpuid level\t: %u\nwp\t\t: yes\n"
                      "flags\t\t:%s\nbugs\t\t:\nbogomips\t: %.2f\nclflush size\t: %u\n"
                      "cache_alignment\t: %u\naddress sizes\t: %u bits physical, 48 bits virtual\n"
                      "power management:\n\n",
                      vendor[kEax], Flags(), 2 * megahertz, line_size, line_size,
                      Bits(Cpuid(kExtended + 8)[kEax], 0, 8))};
}

std::vector<ProcessorCache> FindCaches() {
  constexpr uint32_t kIntelLeaf = 4, kAmdLeaf = kExtended + 0x1d, kMaxCaches = 8;
  constexpr const char* kTypes[] = {nullptr, "Data", "Instruction", "Unified"};
  const uint32_t leaf = Cpuid(kIntelLeaf)[kEax] != 0 ? kIntelLeaf : kAmdLeaf;
  std::vector<ProcessorCache> caches;
  for (uint32_t index = 0; index < kMaxCaches; ++index) {
    const Registers cache = Cpuid(leaf, index);
    const char* type = kTypes[Bits(cache[kEax], 0, 2)];
    if (type == nullptr) break;
    const unsigned level = Bits(cache[kEax], 5, 3), ways = Bits(cache[kEbx], 22, 10) + 1;
    const unsigned line_size = Bits(cache[kEbx], 0, 12) + 1, sets = cache[kEcx] + 1;
    const uint64_t partitions = Bits(cache[kEbx], 12, 10) + 1;
    caches.push_back(
        {level, type, ways, line_size, sets, partitions * ways * line_size * sets, level >= 3});
  }
  return caches;
}

}  // namespace

const std::vector<ProcessorCache>& ProcessorCaches() {
  static const auto* const caches = new std::vector(FindCaches());
  return *caches;
}

std::string CpuinfoText(const Kernel& kernel) {
  static const auto* const model = new std::pair(DescribeModel());
  const int count = kernel.cpu_count();
  std::string text;
  for (int cpu = 0; cpu < count; ++cpu) {
    absl::StrAppendFormat(&text,
                          "processor\t: %d\n%sphysical id\t: 0\nsiblings\t: %d\ncore id\t\t: %d\n"
                          "cpu cores\t: %d\napicid\t\t: %d\ninitial apicid\t: %d\n%s",
                          cpu, model->first, count, cpu, count, cpu, cpu, model->second);
  }
  return text;
}

cpu_set_t AllProcessors(const Kernel& kernel) {
  cpu_set_t all = {};
  for (int cpu = 0; cpu < kernel.cpu_count(); ++cpu) CPU_SET(cpu, &all);
  return all;
}

std::string ProcessorList(const cpu_set_t& set) {
  std::string text;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &set)) continue;
    const int first = cpu;
    while (CPU_ISSET(cpu + 1, &set)) ++cpu;
    absl::StrAppend(&text, text.empty() ? "" : ",", first);
    if (cpu > first) absl::StrAppend(&text, "-", cpu);
  }
  return text;
}

std::string ProcessorMask(const Kernel& kernel, const cpu_set_t& set) {
  std::string text;
  for (int first = (kernel.cpu_count() - 1) / 4 * 4; first >= 0; first -= 4) {
    int digit = 0;
    for (int bit = 0; bit < 4; ++bit) digit |= CPU_ISSET(first + bit, &set) << bit;
    absl::StrAppendFormat(&text, "%x%s", digit, first > 0 && first % 32 == 0 ? "," : "");
  }
  return text;
}

}  // namespace kvmsbx
