// The thread that runs system calls for guests that stay inside the VM.
//
// It spins, so it needs a processor to itself. It sleeps when calls stop coming, and backs off when
// it finds itself sharing one. When the sandbox's own tasks want every processor it gives way too,
// unless exits are wasting so much of their time that they do better to take turns on one fewer.
#pragma once

#include <absl/synchronization/mutex.h>

#include <array>
#include <atomic>
#include <functional>

#include "daemon/linux/time/time.h"
#include "vcpu/guest/abi.h"

namespace kvmsbx {

class Runner;
class Scheduler;

class Mailbox {
 public:
  // `spare_time` is called between calls, and must be brief.
  Mailbox(vcpu::Common& common, Scheduler& scheduler, std::function<void()> spare_time)
      : common_(common), scheduler_(scheduler), spare_time_(std::move(spare_time)) {}

  // Does nothing on a host with one processor.
  void Enable(uint64_t exit_cycles);

  // The mailbox may act for `runner` from Open until Close, which waits for a call under way.
  void Open(uint32_t vcpu, Runner& runner, vcpu::Slot& slot);
  void Close(uint32_t vcpu);

  // A call that the mailbox could have finished took an exit, `gap` cycles after the task's last.
  void NoteExit(uint64_t gap);

 private:
  enum State : uint32_t { kClosed, kOpen, kServing, kAwaited };
  enum class Ending { kIdle, kDisplaced };

  struct alignas(64) Line {
    std::atomic<uint32_t> state = kClosed;
    std::atomic<vcpu::Slot*> slot = nullptr;
    Runner* runner = nullptr;
  };

  // Counts calls over short spans of time.
  struct Meter {
    std::atomic<uint64_t> start = 0;
    std::atomic<uint64_t> calls = 0;
  };

  void Main();
  Ending Spin(uint64_t& served);
  uint64_t Sweep();
  bool Serve(Line& line);
  bool HasProcessor() const;
  void KeepOffThisProcessor();
  // Adds `calls`, and at the end of a span reserves a processor or gives it back.
  void Review(uint64_t now, uint64_t calls);
  void Reserve(bool reserved);

  vcpu::Common& common_;
  Scheduler& scheduler_;
  const std::function<void()> spare_time_;
  bool enabled_ = false;
  int processors_ = 0;
  uint64_t exit_cycles_ = 0;
  std::array<Line, vcpu::kMaxProcessors> lines_;
  std::array<std::atomic<uint64_t>, vcpu::kMaxProcessors / 64> open_lines_ = {};

  alignas(64) std::atomic<uint32_t> wanted_ = 0;
  std::atomic<pid_t> thread_ = 0;
  std::atomic<int> avoided_cpu_ = -1;
  std::atomic<bool> reserved_ = false;
  std::atomic<uint64_t> rest_until_ = 0;  // In cycles.
  Meter meter_;
  absl::Mutex reservation_mutex_;
};

}  // namespace kvmsbx
