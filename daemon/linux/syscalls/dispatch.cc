#include "daemon/linux/syscalls/dispatch.h"

#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// Linux looks only at the low half of the register.
const Syscall* Find(uint64_t number) {
  const auto index = static_cast<uint32_t>(number);
  if (index >= kSyscallCount || SyscallTable()[index].name == nullptr) return nullptr;
  return &SyscallTable()[index];
}

}  // namespace

Result<int64_t> RunSyscall(Task& task, uint64_t number, const SyscallArgs& args) {
  const Syscall* call = Find(number);
  if (call == nullptr) return Errno{ENOSYS};
  if (SyscallFilter* filter = task.kernel().filter(); filter && filter->Watches(call->number)) {
    TRY(task.RequireOwnThread());
    TRY(filter->Check(task, call->number, args));
  }
  return call->handler != nullptr ? call->handler(task, args) : call->refusal;
}

bool FitsMailbox(uint64_t number, bool has_registers) {
  const Syscall* call = Find(number);
  return call == nullptr || (!call->own_thread && (has_registers || !call->uses_registers));
}

void CountSyscall(Task& task, uint64_t number, bool by_mailbox) {
  CallCounts& counts = task.kernel().counts();
  const Syscall* call = Find(number);
  ++(by_mailbox ? counts.by_mailbox : counts.by_exit);
  if (static_cast<uint32_t>(number) < kSyscallCount)
    ++counts.by_number[static_cast<uint32_t>(number)];
  if (call == nullptr || call->handler == nullptr) ++counts.unsupported;
}

}  // namespace kvmsbx
