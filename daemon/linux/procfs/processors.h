// The guest's processors: each is a core of its own, of the host's model.
#pragma once

#include <sched.h>

#include <cstdint>
#include <string>
#include <vector>

namespace kvmsbx {

class Kernel;

struct ProcessorCache {
  unsigned level;
  const char* type;
  unsigned ways, line_size, sets;
  uint64_t size;
  bool shared;  // By all processors.
};

const std::vector<ProcessorCache>& ProcessorCaches();
std::string CpuinfoText(const Kernel& kernel);

cpu_set_t AllProcessors(const Kernel& kernel);
// As "0-2,5".
std::string ProcessorList(const cpu_set_t& set);
// In hexadecimal, with a comma between each 32 bits.
std::string ProcessorMask(const Kernel& kernel, const cpu_set_t& set);

}  // namespace kvmsbx
