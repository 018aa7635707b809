// One entry of a process's memory map, and the request that makes one.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "daemon/linux/memory/guest_ptr.h"

namespace kvmsbx {

class File;
class MappedFile;

// What an open file offers to mmap.
struct MapSource {
  int host_fd = -1;  // Lives as long as the File. -1 stands for zeros, as /dev/zero gives.
  bool writable = false;
  bool executable = true;
};

struct MapRequest {
  GuestAddr address = 0;
  uint64_t size = 0;
  int protection = 0;  // PROT_*
  int flags = 0;       // MAP_*
  // Null for anonymous memory. Each mapping holds a reference, as on Linux.
  std::shared_ptr<File> file;
  MapSource source;
  uint64_t offset = 0;
  const char* label = "";  // Shown for anonymous memory, such as "[stack]".
};

struct Mapping {
  GuestAddr start = 0;
  GuestAddr end = 0;
  int protection = 0;
  int max_protection = 0;
  bool shared = false;
  bool grows_down = false;
  bool locked = false;
  bool dont_fork = false;
  bool wipe_on_fork = false;
  bool no_huge_pages = false;
  bool is_stack = false;
  bool revoked = false;
  bool hidden = false;                  // The monitor's own: see CallSites.
  std::shared_ptr<File> file;           // Null for anonymous memory.
  std::shared_ptr<MappedFile> backing;  // Null for private anonymous memory.
  int host_fd = -1;                     // Of `file`, or of shared anonymous memory.
  uint64_t offset = 0;
  const char* label = "";

  uint64_t size() const { return end - start; }
  uint64_t OffsetOf(GuestAddr address) const { return offset + (address - start); }
  bool operator==(const Mapping&) const = default;
};

// Where exec put things, for /proc and brk.
struct ProgramLayout {
  GuestAddr code_start = 0, code_end = 0;
  GuestAddr data_start = 0, data_end = 0;
  GuestAddr heap_start = 0;
  GuestAddr stack_start = 0;
  GuestAddr args_start = 0, args_end = 0;
  GuestAddr env_start = 0, env_end = 0;
  std::vector<uint64_t> auxv;
  std::shared_ptr<File> executable;
};

struct MemoryUsage {
  uint64_t mapped_bytes = 0;
  uint64_t locked_bytes = 0;
  uint64_t data_bytes = 0;       // Private and writable.
  uint64_t anonymous_bytes = 0;  // Resident.
  uint64_t file_bytes = 0;       // Resident.
};

}  // namespace kvmsbx
