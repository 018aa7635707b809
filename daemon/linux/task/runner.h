// The life of a task on its host thread: it runs the guest, then deals with whatever stopped it.
//
//   settle (pause, signals) -> guest -> system call or exception -> settle -> ... -> exit
#pragma once

#include <atomic>
#include <optional>

#include "daemon/linux/memory/guest_ptr.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/process.h"
#include "daemon/linux/task/scheduler.h"
#include "daemon/linux/task/sleeper.h"
#include "vcpu/vcpu.h"

namespace kvmsbx {

class Machine;

class Runner {
 public:
  // Why a task must leave the guest or its wait.
  enum Reason : uint32_t { kSignal = 1, kKill = 2, kPause = 4, kYield = 8 };

  explicit Runner(Task& task);

  // --- For any thread.

  Result<> Start() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void Interrupt(Reason reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  void Wake() { sleeper_.Wake(); }
  bool killed() const { return (reasons_ & kKill) != 0; }
  bool sleeping() const { return sleeping_; }
  ResourceUsage Usage() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // Tells the stub the ids that it answers with.
  void PublishIdentity() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // Holds the signal mask. Others than the task itself hold tasks_mutex.
  vcpu::Slot* slot() const { return placement_.slot; }
  // For the mailbox thread, which has claimed the slot. False if the call was given back.
  bool ServeFromMailbox(bool with_context);

  // --- For the task's own handlers, or for its creator before Start.

  // Moves to another slot, or with an empty one to none. Returns the old one.
  vcpu::Placement Place(const vcpu::Placement& placement)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);
  // For a task that never runs a guest.
  void AdoptCallingThread();
  bool on_mailbox() const { return serving_thread_.load(std::memory_order_relaxed) != 0; }
  Result<> Block(Deadline deadline, std::span<pollfd> fds);
  Deadline DeadlineAfter(Nanos timeout);
  GuestAddr stack_pointer() const { return on_mailbox() ? slot()->frame.rsp : registers_.rsp; }
  bool Interrupted();
  void Acknowledge(Reason reason) { reasons_ &= ~reason; }

  // --- As above, but on the mailbox thread only for calls that the table says use registers.

  vcpu::Registers& registers() { return on_mailbox() ? posted_registers_ : registers_; }
  vcpu::FpuState SaveFpu();
  bool LoadFpu(const vcpu::FpuState& state);
  void InheritFpu(Runner& parent);

  // --- As above, but never on the mailbox thread.

  // Ignores signals, kills and pauses.
  void SleepUntilWoken();
  // Ignores signals, and pauses where it stands. False once the task is killed.
  bool SleepUnlessKilled();
  // Ends the task when the current call returns.
  void Exit(int wait_status) { exit_status_ = wait_status; }
  // A handler is about to run: settles the call that the signal interrupted, if any.
  void EndInterruptedCall(bool restart_wanted);
  // Freezes the CPU time of a task that is exiting.
  void StopClock() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex);

 private:
  struct Call {
    uint64_t number;
    SyscallArgs args;
  };

  void Main();
  // Acts on the reasons. False if the task must exit.
  bool Settle();
  void RunGuest();
  void ForgetLastCall();
  void TakeCall();
  bool ServeCall(bool with_context);
  bool LeaveTrampoline();
  void UseSlotForCalls();
  vcpu::FpuState PostedFpu() const;
  void RunPendingCall();
  Result<int64_t> Dispatch(const Call& call);
  void StopVcpu();
  vcpu::Vcpu& Vcpu();
  void Rest();
  bool Sleep(Nanos timeout, std::span<pollfd> fds);
  bool InsideStub() const { return vcpu_ != nullptr && vcpu_->inside_stub(); }

  Task& task_;
  Machine& machine_;
  vcpu::Registers registers_ = {};
  vcpu::Registers posted_registers_ = {};
  vcpu::Placement placement_;
  Scheduler::Seat seat_;
  vcpu::Vcpu* vcpu_ = nullptr;                   // Between Take and Rest.
  std::atomic<vcpu::Vcpu*> in_guest_ = nullptr;  // During Vcpu::Run.
  Sleeper sleeper_;
  std::atomic<uint32_t> reasons_ = 0;
  std::atomic<bool> sleeping_ = false;
  std::optional<int> exit_status_;
  int bad_memory_streak_ = 0;
  int refusals_ = 0;

  // A call that has yet to give the guest a result, and what stopped its last attempt.
  std::optional<Call> pending_;
  Errno interruption_ = Errno::kNone;
  std::optional<Deadline> deadline_;
  std::atomic<pid_t> serving_thread_ = 0;  // The mailbox thread, while it runs a call.
  bool bounced_ = false;
  uint64_t last_call_ = 0;  // In cycles.

  std::atomic<uint64_t> system_cycles_ = 0, faults_ = 0, sleeps_ = 0;
  uint64_t slept_cycles_ = 0;
  std::optional<Nanos> cpu_time_base_ ABSL_GUARDED_BY(tasks_mutex);
  mutable ResourceUsage usage_ ABSL_GUARDED_BY(tasks_mutex);
};

}  // namespace kvmsbx
