// The limits on System V and POSIX IPC, under Linux's names. They are Linux's defaults but for
// those that bound a whole sandbox.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvmsbx::ipc {

inline constexpr uint64_t kShmMax = UINT64_MAX - (1 << 24);
inline constexpr uint64_t kShmAll = kShmMax;
inline constexpr int kShmMni = 4096;

inline constexpr int kSemMsl = 32000;
inline constexpr int kSemMns = 1024000;
inline constexpr int kSemOpm = 500;
inline constexpr int kSemMni = 32000;
inline constexpr int kSemVmx = 32767;

inline constexpr int kMsgMax = 8192;
inline constexpr int kMsgMnb = 16384;
inline constexpr int kMsgMni = 32000;

inline constexpr long kMqMessagesMax = 10;
inline constexpr long kMqMessageSizeMax = 8192;
inline constexpr size_t kMqQueuesMax = 256;

// What the queues of either kind may hold together, with this much more for each message.
inline constexpr size_t kMaxQueuedBytes = 64 << 20;
inline constexpr size_t kMessageOverheadBytes = 64;

}  // namespace kvmsbx::ipc
