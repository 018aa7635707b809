// Touches guest pages from the monitor. Each gives false instead of dying of SIGBUS, which a page
// of a truncated file or of a full file system raises.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvmsbx {

void InstallAccessGuard();

extern "C" {
bool GuardedCopy(void* to, const void* from, size_t size);
bool GuardedLoad(const uint32_t* word, uint32_t* value);
// Leaves the value that it found in `expected`.
bool GuardedCompareExchange(uint32_t* word, uint32_t* expected, uint32_t desired);
}

}  // namespace kvmsbx
