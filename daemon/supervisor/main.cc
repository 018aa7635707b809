// kvmsbx-supervisor: stands outside one sandbox's confinement, and builds, watches and remembers
// it. LaunchSupervisor (proto/supervisor_client.h) starts it.
#include <absl/time/clock.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include <thread>

#include "daemon/supervisor/connection.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

class Supervisor {
 public:
  explicit Supervisor(const char* socket_path)
      : socket_path_(socket_path), sandbox_(Sandbox::WarmUp()) {}

  [[noreturn]] void Run(int ending_signals) {
    Serve(Channel(UniqueFd(kSupervisorOwnerFd)), true);
    for (;;) {
      pollfd fds[] = {{kSupervisorListenerFd, POLLIN}, {ending_signals, POLLIN}};
      poll(fds, std::size(fds), -1);
      if (fds[1].revents != 0) Leave();
      if (fds[0].revents == 0) continue;
      UniqueFd peer(accept4(kSupervisorListenerFd, nullptr, nullptr, SOCK_CLOEXEC));
      if (peer.valid()) {
        Serve(Channel(std::move(peer)), false);
      } else {
        absl::SleepFor(absl::Milliseconds(100));  // Out of descriptors, until a peer leaves.
      }
    }
  }

 private:
  void Serve(Channel channel, bool owner) {
    std::thread([this, peer = std::move(channel), owner] {
      const Parting parting = ServeConnection(peer, sandbox_);
      if (parting == Parting::kRemove || (owner && !(sandbox_.ok() && (*sandbox_)->detached()))) {
        Leave();
      }
    }).detach();
  }

  [[noreturn]] void Leave() {
    unlink(socket_path_);
    if (sandbox_.ok()) {
      (*sandbox_)->Kill();
      // While the monitor dies, those who were waiting get their answers.
      (*sandbox_)->Destroy();
    }
    _exit(0);
  }

  const char* const socket_path_;
  const absl::StatusOr<Sandbox*> sandbox_;
};

}  // namespace
}  // namespace kvmsbx

int main(int argc, char** argv) {
  if (argc != 2 || fcntl(kvmsbx::kSupervisorOwnerFd, F_GETFD) < 0) {
    fputs("kvmsbx-supervisor is started by kvmsbxd, one for each sandbox\n", stderr);
    return 2;
  }
  mallopt(M_ARENA_MAX, 1);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  umask(0);
  signal(SIGPIPE, SIG_IGN);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  sigset_t signals;
  sigemptyset(&signals);
  for (const int ending : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, ending);
  const int ending_signals = signalfd(-1, &signals, SFD_CLOEXEC);
  sigaddset(&signals, kvmsbx::Watchdog::kSignal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  kvmsbx::Supervisor(argv[1]).Run(ending_signals);
}
