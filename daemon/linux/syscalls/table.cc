#include "daemon/linux/syscalls/table.h"

#include <cstdio>
#include <cstdlib>

namespace kvmsbx {
namespace {

constinit std::array<Syscall, kSyscallCount> table;

}  // namespace

const std::array<Syscall, kSyscallCount>& SyscallTable() { return table; }

SyscallFamily::SyscallFamily(const char* name, std::initializer_list<Syscall> rows) noexcept {
  for (const Syscall& row : rows) {
    Syscall& entry = table[static_cast<size_t>(row.number)];
    if (entry.name != nullptr) {
      fprintf(stderr, "%s is in the system call table twice\n", row.name);
      abort();
    }
    entry = row;
    entry.family = name;
  }
}

}  // namespace kvmsbx
