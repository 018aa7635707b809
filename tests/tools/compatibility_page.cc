// Prints docs/compatibility.md from the system call table.
#include <absl/strings/str_format.h>

#include <cstring>
#include <map>
#include <string>

#include "daemon/linux/kernel.h"
#include "daemon/linux/syscalls/table.h"

namespace kvmsbx {
namespace {

constexpr char kIntroduction[] = R"(# System call compatibility

kvmsbx presents Linux %s on x86-64. Of its %d system calls, %d are full, %d are partial and %d
are refused with the errno that makes programs fall back. Calls that this page does not list, such as
those of later kernels, give `ENOSYS`. A policy can refuse more.

This page is generated from the table that dispatches the calls:

```sh
build/tests/tools/compatibility_page > docs/compatibility.md
```
)";

struct Family {
  std::string full;
  std::string others;
};

void PrintPage() {
  std::map<std::string, const Syscall*> by_name;
  for (const Syscall& call : SyscallTable()) {
    if (call.name != nullptr) by_name[call.name] = &call;
  }

  std::map<std::string, Family> families;
  int full = 0, partial = 0, refused = 0;
  for (const auto& [name, call] : by_name) {
    Family& family = families[call->family];
    if (call->handler == nullptr) {
      ++refused;
      absl::StrAppendFormat(&family.others, "| `%s` | refused, `%s` | %s |\n", name,
                            strerrorname_np(static_cast<int>(call->refusal)), call->note);
    } else if (call->note != nullptr) {
      ++partial;
      absl::StrAppendFormat(&family.others, "| `%s` | partial | %s |\n", name, call->note);
    } else {
      ++full;
      absl::StrAppendFormat(&family.full, "%s`%s`", family.full.empty() ? "" : ", ", name);
    }
  }

  absl::PrintF(kIntroduction, Kernel::kRelease, by_name.size(), full, partial, refused);
  for (const auto& [name, family] : families) {
    absl::PrintF("\n## %s\n", name);
    if (!family.full.empty()) absl::PrintF("\nFull: %s.\n", family.full);
    if (!family.others.empty()) {
      absl::PrintF("\n| Call | Support | How or why |\n|---|---|---|\n%s", family.others);
    }
  }
}

}  // namespace
}  // namespace kvmsbx

int main() { kvmsbx::PrintPage(); }
