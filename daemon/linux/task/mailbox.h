// The thread that runs system calls for guests that stay inside the VM.
//
// It spins, so it works only while a processor is really free. It sleeps when calls stop coming or
// the sandbox's own tasks need every processor, and backs off when it finds itself sharing one.
#pragma once

#include <array>
#include <atomic>

#include "daemon/linux/time/time.h"
#include "vcpu/guest/abi.h"

namespace kvmsbx {

class Runner;
class Scheduler;

class Mailbox {
 public:
  Mailbox(vcpu::Common& common, const Scheduler& scheduler)
      : common_(common), scheduler_(scheduler) {}

  // Does nothing on a host with one processor.
  void Enable();

  // The mailbox may act for `runner` from Open until Close, which waits for a call under way.
  void Open(uint32_t vcpu, Runner& runner, vcpu::Slot& slot);
  void Close(uint32_t vcpu);

  // A call that could have come by mailbox took an exit, `gap` cycles after the task's last call.
  void NoteExit(vcpu::CallState state, uint64_t gap);

 private:
  enum State : uint32_t { kClosed, kOpen, kServing, kAwaited };
  enum class Ending { kIdle, kCrowded };

  struct alignas(64) Line {
    std::atomic<uint32_t> state = kClosed;
    std::atomic<vcpu::Slot*> slot = nullptr;
    Runner* runner = nullptr;
  };

  void Main();
  Ending Spin(uint64_t& served);
  int Sweep();
  bool Serve(Line& line);
  bool HasFreeProcessor() const;

  vcpu::Common& common_;
  const Scheduler& scheduler_;
  bool enabled_ = false;
  std::array<Line, vcpu::kMaxProcessors> lines_;
  std::array<std::atomic<uint64_t>, vcpu::kMaxProcessors / 64> open_lines_ = {};

  alignas(64) std::atomic<uint32_t> wanted_ = 0;
  std::atomic<pid_t> thread_ = 0;
  std::atomic<int> avoided_cpu_ = -1;
  std::atomic<uint64_t> rest_until_ = 0;  // In cycles.
};

}  // namespace kvmsbx
