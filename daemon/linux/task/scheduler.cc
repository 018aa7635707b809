#include "daemon/linux/task/scheduler.h"

#include <algorithm>

#include "base/status.h"
#include "daemon/linux/task/host_thread.h"
#include "vcpu/vm.h"

namespace kvmsbx {
namespace {

// How long a task waits for a vCPU before it asks for one that is in use.
constexpr absl::Duration kPatience = absl::Milliseconds(2);

}  // namespace

absl::Status Scheduler::Create() {
  vcpus_.push_back(TRY_STATUS(vcpu::Vcpu::Create(vm_, static_cast<uint32_t>(vcpus_.size()))));
  idle_.push_back({vcpus_.back().get(), 0});
  return absl::OkStatus();
}

absl::StatusOr<const vcpu::Vcpu*> Scheduler::AddIdleVcpu() {
  absl::MutexLock lock(&mutex_);
  RETURN_IF_ERROR(Create());
  return vcpus_.back().get();
}

vcpu::Vcpu* Scheduler::Evict(Seat& seat) {
  seat.fpu = std::make_unique<vcpu::FpuState>();
  seat.vcpu_->SaveFpu(*seat.fpu);
  resting_.erase(seat.place_);
  return std::exchange(seat.vcpu_, nullptr);
}

vcpu::Vcpu* Scheduler::FindVcpu() {
  if (idle_.empty() && can_create_) can_create_ = Create().ok() && vcpus_.size() < vm_.max_vcpus();
  if (idle_.empty()) return resting_.empty() ? nullptr : Evict(*resting_.front());
  // Before Linux 6.13, moving a vCPU to another thread waits for an RCU grace period.
  const auto own = std::find_if(idle_.begin(), idle_.end(), [](const Idle& idle) {
    return idle.last_thread == HostThreadId();
  });
  if (own != idle_.end()) std::swap(*own, idle_.back());
  vcpu::Vcpu* vcpu = idle_.back().vcpu;
  idle_.pop_back();
  return vcpu;
}

void Scheduler::WakeNext() {
  if (!waiting_.empty()) waiting_.front()->Signal();
}

void Scheduler::AskOldestToYield() {
  if (running_.empty()) return;
  running_.front()->ask_to_yield_();
  running_.splice(running_.end(), running_, running_.begin());
}

vcpu::Vcpu& Scheduler::Take(Seat& seat) {
  absl::MutexLock lock(&mutex_);
  absl::CondVar turn;
  waiting_.push_back(&turn);
  while (waiting_.front() != &turn) turn.Wait(&mutex_);
  // A task that does not yield when asked is in a slow call, and is not waited for.
  vcpu::Vcpu* found = nullptr;
  for (int timeouts = 0; (!HasRoom() && timeouts < 2) ||
                         (seat.vcpu_ == nullptr && (found = FindVcpu()) == nullptr);) {
    if (!turn.WaitWithTimeout(&mutex_, kPatience)) continue;
    ++timeouts;
    AskOldestToYield();
  }
  waiting_.pop_front();
  WakeNext();
  ++running_count_;
  if (found == nullptr) {
    running_.splice(running_.end(), resting_, seat.place_);
    return *seat.vcpu_;
  }
  seat.vcpu_ = found;
  seat.place_ = running_.insert(running_.end(), &seat);
  found->LoadFpu(seat.fpu ? *seat.fpu : vcpu::FpuState());
  seat.fpu.reset();
  return *found;
}

void Scheduler::Rest(Seat& seat) {
  absl::MutexLock lock(&mutex_);
  --running_count_;
  resting_.splice(resting_.end(), running_, seat.place_);
  WakeNext();
}

void Scheduler::SetLimit(size_t count) {
  absl::MutexLock lock(&mutex_);
  limit_ = count;
  for (size_t over = running_.size(); count != 0 && over > count; --over) AskOldestToYield();
  WakeNext();
}

void Scheduler::Leave(Seat& seat) {
  absl::MutexLock lock(&mutex_);
  if (seat.vcpu_ == nullptr) return;
  resting_.erase(seat.place_);
  idle_.push_back({std::exchange(seat.vcpu_, nullptr), HostThreadId()});
  WakeNext();
}

}  // namespace kvmsbx
