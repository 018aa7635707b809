// kvmsbx-monitor: the confined process that holds one sandbox's VM and its Linux layer.
#include <absl/synchronization/mutex.h>
#include <malloc.h>

#include "daemon/linux/net/network.h"
#include "daemon/monitor/confinement.h"
#include "daemon/monitor/monitor.h"
#include "proto/monitor_fds.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

absl::StatusOr<Monitor*> WarmUp(bool mailbox) {
  UniqueFd devpts = TRY_STATUS(Confine());
  Monitor* monitor = TRY_STATUS(Monitor::Create({UniqueFd(kKvmFd), mailbox}, std::move(devpts),
                                                Channel(UniqueFd(kNoticeFd))));
  AttachNetwork(UniqueFd(kNetworkFd));
  return monitor;
}

int Run(bool mailbox) {
  const Channel control{UniqueFd(kControlFd)};
  const absl::StatusOr<Monitor*> monitor = WarmUp(mailbox);
  internal::Answer answer;
  *answer.mutable_error() = ToProto(monitor.status());
  if (!control.Send(answer).ok() || !monitor.ok()) {
    dprintf(STDERR_FILENO, "kvmsbx-monitor: %s\n", monitor.status().ToString().c_str());
    return 1;
  }
  for (;;) {
    internal::Command command;
    std::vector<UniqueFd> fds;
    if (!control.Receive(command, &fds).ok()) return 0;
    answer.Clear();
    const absl::Status status = (*monitor)->Obey(command, std::move(fds), answer);
    *answer.mutable_error() = ToProto(status);
    if (!control.Send(answer).ok()) return 0;
  }
}

}  // namespace
}  // namespace kvmsbx

int main(int argc, char** argv) {
  // An arena for each of thousands of threads would cost more than the odd wait for one.
  mallopt(M_ARENA_MAX, 2);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  _exit(kvmsbx::Run(argc < 2 || std::string_view(argv[1]) != kvmsbx::kExitsOnlyArgument));
}
