// Lends vCPUs to tasks. A task keeps its vCPU while it is blocked, unless another task needs one
// and the VM can have no more; so the number of tasks is not capped by KVM.
//
// Which vCPUs run on the host's processors, and when, is for the host's scheduler.
#pragma once

#include <absl/status/statusor.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "vcpu/vcpu.h"

namespace kvmsbx {

class Scheduler {
 public:
  // One task's claim on a vCPU.
  class Seat {
   public:
    // `ask_to_yield` should make the task call Rest soon.
    explicit Seat(std::function<void()> ask_to_yield) : ask_to_yield_(std::move(ask_to_yield)) {}

    // The vector registers while the task has no vCPU. Null stands for their initial state.
    std::unique_ptr<vcpu::FpuState> fpu;

   private:
    friend class Scheduler;
    const std::function<void()> ask_to_yield_;
    vcpu::Vcpu* vcpu_ = nullptr;
    std::list<Seat*>::iterator place_;  // In running_ or resting_, while it has a vCPU.
  };

  explicit Scheduler(vcpu::Vm& vm) : vm_(vm) {}

  absl::StatusOr<const vcpu::Vcpu*> AddIdleVcpu();

  // Waits for a vCPU, which is the task's until Rest.
  vcpu::Vcpu& Take(Seat& seat);
  void Rest(Seat& seat);
  // After Rest.
  void Leave(Seat& seat);

  // Makes tasks take turns, so that no more than `count` run at once. Zero lifts the limit.
  void SetLimit(size_t count);
  // How many tasks are between Take and Rest.
  int running() const { return running_count_.load(std::memory_order_relaxed); }

 private:
  struct Idle {
    vcpu::Vcpu* vcpu;
    pid_t last_thread;
  };

  vcpu::Vcpu* FindVcpu() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  vcpu::Vcpu* Evict(Seat& seat) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Create() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return limit_ == 0 || running_.size() < limit_;
  }
  void AskOldestToYield() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  vcpu::Vm& vm_;
  std::atomic<int> running_count_ = 0;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<vcpu::Vcpu>> vcpus_ ABSL_GUARDED_BY(mutex_);
  size_t limit_ ABSL_GUARDED_BY(mutex_) = 0;
  bool can_create_ ABSL_GUARDED_BY(mutex_) = true;
  std::vector<Idle> idle_ ABSL_GUARDED_BY(mutex_);
  // Each is oldest first.
  std::list<Seat*> running_ ABSL_GUARDED_BY(mutex_);
  std::list<Seat*> resting_ ABSL_GUARDED_BY(mutex_);
  std::list<absl::CondVar*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
