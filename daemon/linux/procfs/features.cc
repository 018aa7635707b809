// /proc/config.gz: which of Linux's optional features a sandbox has, by their names in its build.
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include "daemon/linux/procfs/directories.h"

namespace kvmsbx {
namespace {

// clang-format off
constexpr const char* kPresent[] = {
    "64BIT", "X86_64", "SMP", "MMU", "NUMA", "MULTIUSER", "BINFMT_ELF", "BINFMT_SCRIPT",
    "FUTEX", "FUTEX_PI", "MEMBARRIER", "ADVISE_SYSCALLS", "CROSS_MEMORY_ATTACH", "POSIX_TIMERS",
    "HIGH_RES_TIMERS", "SYSVIPC", "POSIX_MQUEUE", "AIO", "EPOLL", "EVENTFD", "SIGNALFD", "TIMERFD",
    "MEMFD_CREATE", "FILE_LOCKING", "DNOTIFY", "INOTIFY_USER", "TMPFS", "PROC_FS", "PROC_SYSCTL",
    "SYSFS", "SYSFS_SYSCALL", "IKCONFIG_PROC", "TTY", "UNIX98_PTYS", "NET", "UNIX", "INET", "IPV6"};
constexpr const char* kAbsent[] = {
    "IA32_EMULATION", "X86_X32_ABI", "MODIFY_LDT_SYSCALL", "MODULES", "KEXEC", "SWAP", "HUGETLBFS",
    "CGROUPS", "USER_NS", "PID_NS", "NET_NS", "IPC_NS", "UTS_NS", "TIME_NS", "IO_URING",
    "BPF_SYSCALL", "PERF_EVENTS", "USERFAULTFD", "KEYS", "SECCOMP", "SECURITY_LANDLOCK",
    "BSD_PROCESS_ACCT", "FANOTIFY", "FHANDLE", "QUOTA", "PACKET"};
// clang-format on

Result<std::string> Gzip(std::string text) {
  constexpr int kGzipWrapper = 16, kMemoryLevel = 1;
  z_stream stream = {};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kGzipWrapper,
                   kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    return Errno{ENOMEM};
  }
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace

Result<std::string> PackedFeatures(Task&) {
  std::string text;
  for (const char* name : kPresent) absl::StrAppend(&text, "CONFIG_", name, "=y\n");
  for (const char* name : kAbsent) absl::StrAppend(&text, "# CONFIG_", name, " is not set\n");
  return Gzip(std::move(text));
}

}  // namespace kvmsbx
