// The system call table. It drives dispatch, counting and the compatibility page.
//
// Each family's file adds its rows. A handler takes the task and up to six integers or GuestPtrs:
//
//   Result<int> Pipe2(Task& task, GuestPtr<std::array<int, 2>> out, int flags);
//
//   const SyscallFamily kFamily("Pipes", {
//       SYSCALL(pipe2, Pipe2),
//       SYSCALL(vmsplice, Vmsplice).Partial("pages are copied, never gifted"),
//       SYSCALL(fsync, Fsync).OwnThread(),
//       REFUSED(bpf, EPERM, "it would run guest code in the host kernel"),
//   });
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "base/result.h"

namespace kvmsbx {

class Task;

using SyscallArgs = std::array<uint64_t, 6>;

struct Syscall {
  using Handler = Result<int64_t> (*)(Task&, const SyscallArgs&);

  // Says how the call differs from Linux's.
  constexpr Syscall Partial(const char* how) const {
    Syscall copy = *this;
    copy.note = how;
    return copy;
  }
  // The call reads or changes registers other than its arguments and its result.
  constexpr Syscall UsesRegisters() const {
    Syscall copy = *this;
    copy.uses_registers = true;
    return copy;
  }
  // Keeps the call off the mailbox thread: it is slow, or it nearly always blocks.
  constexpr Syscall OwnThread() const {
    Syscall copy = *this;
    copy.own_thread = true;
    return copy;
  }

  int number = 0;
  const char* name = nullptr;
  Handler handler = nullptr;  // Null if the call is refused.
  Errno refusal = Errno{ENOSYS};
  const char* note = nullptr;
  bool own_thread = false;
  bool uses_registers = false;
  const char* family = nullptr;
};

inline constexpr size_t kSyscallCount = 512;

// Indexed by number. A row with no name is a call that kvmsbx does not know.
const std::array<Syscall, kSyscallCount>& SyscallTable();

struct SyscallFamily {
  SyscallFamily(const char* name, std::initializer_list<Syscall> rows) noexcept;
};

// Converts the six registers to the parameters of `handler`, and its result to one register.
template <auto handler>
struct SyscallAdapter;

template <typename Value, typename... Params, Result<Value> (*handler)(Task&, Params...)>
struct SyscallAdapter<handler> {
  static Result<int64_t> Call(Task& task, const SyscallArgs& args) {
    Result<Value> result = [&]<size_t... index>(std::index_sequence<index...>) {
      return handler(task, static_cast<Params>(args[index])...);
    }
    (std::index_sequence_for<Params...>());
    if (!result.ok()) return result.error();
    if constexpr (std::is_void_v<Value>) {
      return 0;
    } else {
      return static_cast<int64_t>(*result);
    }
  }
};

}  // namespace kvmsbx

#define SYSCALL(name, ...) (Syscall{SYS_##name, #name, SyscallAdapter<__VA_ARGS__>::Call})
#define REFUSED(name, error, why) (Syscall{SYS_##name, #name, nullptr, Errno{error}, why})
