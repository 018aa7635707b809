#include "daemon/linux/system_state.h"

#include <algorithm>

#include "daemon/linux/kernel.h"

namespace kvmsbx {

SystemMemory SystemMemory::Of(const Kernel& kernel) {
  const uint64_t total = kernel.memory_limit;
  return {total, total - std::min(total, kernel.ResidentBytes())};
}

}  // namespace kvmsbx
