#include "client/cli/attach.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>

#include <csignal>
#include <optional>
#include <thread>

#include "client/cli/terminal.h"

namespace kvmsbx {
namespace {

struct Caught {
  int signal;  // 0 ends the forwarding.
  bool from_terminal;
};

// gRPC's threads block no signals, so a handler passes them on through this pipe.
int caught_pipe[2];

void Catch(int signal, siginfo_t* info, void*) {
  const int saved = errno;
  const Caught caught{signal, info->si_code == SI_KERNEL};
  write(caught_pipe[1], &caught, sizeof caught);
  errno = saved;
}

void CatchSignals() {
  std::vector<int> signals = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM,
                              SIGTERM, SIGCONT, SIGTSTP, SIGPWR,  SIGWINCH};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) signals.push_back(signal);
  struct sigaction catching = {};
  catching.sa_sigaction = Catch;
  catching.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : signals) {
    struct sigaction before;
    sigaction(signal, &catching, &before);
    // Under nohup, the program itself would have ignored it.
    if (signal == SIGHUP && before.sa_handler == SIG_IGN) sigaction(signal, &before, nullptr);
  }
}

// Errors are dropped: they mean that the process has ended, which is heard of anyway.
void Forward(const Process& process, const std::optional<RawMode>& raw) {
  for (Caught caught; read(caught_pipe[0], &caught, sizeof caught) > 0 && caught.signal != 0;) {
    if (caught.signal == SIGTSTP) {
      process.Signal(SIGSTOP, true).IgnoreError();
      if (raw) raw->Suspend();
      raise(SIGSTOP);
    } else if (caught.signal == SIGCONT) {
      if (raw) raw->Resume();
      if (raw) process.Resize(TerminalSize()).IgnoreError();
      process.Signal(SIGCONT, true).IgnoreError();
    } else if (caught.signal == SIGWINCH && raw) {
      process.Resize(TerminalSize()).IgnoreError();
    } else {
      process.Signal(caught.signal, caught.from_terminal).IgnoreError();
    }
  }
}

}  // namespace

absl::StatusOr<v1::ProcessEvent> Attach(Process& process, Process::Stdio stdio, bool terminal) {
  signal(SIGPIPE, SIG_IGN);
  if (pipe2(caught_pipe, O_CLOEXEC) != 0) return ErrnoStatus("pipe");
  fcntl(caught_pipe[1], F_SETFL, O_NONBLOCK);
  std::optional<RawMode> raw;
  if (terminal && stdio.input == STDIN_FILENO) raw.emplace();
  CatchSignals();
  std::thread forwarder([&] { Forward(process, raw); });
  const absl::Cleanup stop = [&] {
    const Caught end{};
    fcntl(caught_pipe[1], F_SETFL, 0);
    write(caught_pipe[1], &end, sizeof end);
    forwarder.join();
  };
  return process.Communicate(stdio);
}

}  // namespace kvmsbx
