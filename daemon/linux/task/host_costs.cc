#include "daemon/linux/task/host_costs.h"

#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/time/clock.h"

namespace kvmsbx {

absl::StatusOr<HostCosts> HostCosts::Measure(Machine& machine) {
  constexpr uint64_t kCalls = 16;
  constexpr int kRounds = 3;
  const auto space = AddressSpace::Create(machine, vcpu::kUserTop);
  const Result<vcpu::Placement> placement = space.ok() ? (*space)->AddThread() : space.error();
  if (!placement.ok()) return absl::ResourceExhaustedError("no memory for the first guest thread");

  Scheduler::Seat seat([] {});
  vcpu::Vcpu& vcpu = machine.scheduler().Take(seat);
  bool works = true;
  const auto fastest = [&](uint64_t calls) {
    uint64_t best = UINT64_MAX;
    for (int round = 0; round < kRounds; ++round) {
      vcpu::Registers registers = {
          {.rbx = calls, .rip = vcpu::kStubAddress + vcpu::SystemArea::stub().trial}};
      const uint64_t start = Cycles();
      vcpu::Exit::Kind kind = vcpu::Exit::Kind::kInsideStub;
      while (kind == vcpu::Exit::Kind::kInsideStub) kind = vcpu.Run(*placement, registers).kind;
      works &= kind == vcpu::Exit::Kind::kCall;
      best = std::min(best, Cycles() - start);
    }
    return best;
  };
  const uint64_t with_calls = fastest(kCalls), exit = fastest(0);
  machine.scheduler().Rest(seat);
  machine.scheduler().Leave(seat);
  if (!works) return absl::FailedPreconditionError("this host's KVM cannot run the guest stub");
  return HostCosts{exit, (with_calls - std::min(with_calls, exit)) / kCalls};
}

}  // namespace kvmsbx
