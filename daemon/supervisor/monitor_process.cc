#include "daemon/supervisor/monitor_process.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "policy/mistake.h"
#include "proto/monitor_fds.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

constexpr timeval kPatience = {.tv_sec = 30};
constexpr int kNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC |
                            CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWCGROUP;

using Inheritance = std::array<int, kMonitorFdEnd>;

// In the child, where glibc does not know of the clone: plain system calls only.
[[noreturn]] void BecomeMonitor(int program, Inheritance fds, bool drop_groups) {
  program = fcntl(program, F_DUPFD_CLOEXEC, kMonitorFdEnd);
  for (int& fd : fds) fd = fcntl(fd, F_DUPFD_CLOEXEC, kMonitorFdEnd);
  for (int target = 0; target < kMonitorFdEnd; ++target) dup2(fds[target], target);
  close_range(kMonitorFdEnd, ~0U, CLOSE_RANGE_CLOEXEC);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const char* mailbox = getenv("KVMSBX_MAILBOX");
  const bool exits_only = mailbox != nullptr && std::string_view(mailbox) == "off";
  const char* const args[] = {"kvmsbx-monitor", exits_only ? kExitsOnlyArgument : nullptr, nullptr};
  // It is told when its ids have been mapped.
  char go;
  if (read(kControlFd, &go, 1) == 1 && (!drop_groups || syscall(SYS_setgroups, 0, nullptr) == 0) &&
      syscall(SYS_setresgid, 0, 0, 0) == 0 && syscall(SYS_setresuid, 0, 0, 0) == 0) {
    syscall(SYS_execveat, program, "", args, args + 2, AT_EMPTY_PATH);
  }
  perror("cannot execute kvmsbx-monitor");
  _exit(1);
}

absl::StatusOr<UniqueFd> OpenKvm() {
  UniqueFd kvm(open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (kvm.valid()) return kvm;
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot open /dev/kvm: ", strerror(errno),
      errno == EACCES ? ". Join its group (sudo usermod -aG kvm $USER) and log in again"
                      : ". Turn on virtualisation, and load kvm_intel or kvm_amd"));
}

}  // namespace

absl::StatusOr<Pipe> Pipe::Create(const Identity& owner) {
  int fds[2];
  if (pipe2(fds, O_CLOEXEC) != 0) return ErrnoStatus("pipe");
  Pipe pipe{UniqueFd(fds[0]), UniqueFd(fds[1])};
  if (fchown(fds[0], owner.uid(), owner.gid()) != 0) return ErrnoStatus("chown of a pipe");
  return pipe;
}

absl::StatusOr<std::unique_ptr<MonitorProcess>> MonitorProcess::Start(const Identity& identity) {
  const UniqueFd kvm = TRY_STATUS(OpenKvm());
  const std::string path = TRY_STATUS(SiblingProgram("kvmsbx-monitor"));
  const UniqueFd program(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!program.valid()) return ErrnoStatus(path);

  auto monitor = std::make_unique<MonitorProcess>();
  const absl::MutexLock lock(&monitor->mutex_);
  Channel control;
  Channel notices;
  Channel network;
  std::tie(monitor->control_, control) = TRY_STATUS(Channel::Pair());
  std::tie(monitor->notices_, notices) = TRY_STATUS(Channel::Pair());
  std::tie(monitor->network_, network) = TRY_STATUS(Channel::Pair());
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(monitor->control_.fd(), SOL_SOCKET, option, &kPatience, sizeof kPatience);
  }
  // The daemon's own stderr would be a host file that the monitor could reopen.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return ErrnoStatus("pipe");
  monitor->last_words_.Reset(ends[0]);
  const UniqueFd words(ends[1]);

  monitor->pid_ = static_cast<pid_t>(syscall(SYS_clone, kNamespaces | SIGCHLD, 0, 0, 0, 0));
  if (monitor->pid_ < 0) return NoUserNamespaces();
  if (monitor->pid_ == 0) {
    BecomeMonitor(program.get(),
                  {words.get(), words.get(), words.get(), control.fd(), notices.fd(), network.fd(),
                   kvm.get()},
                  identity.separate());
  }
  RETURN_IF_ERROR(identity.MapMonitor(monitor->pid_));
  if (write(monitor->control_.fd(), "", 1) != 1) return ErrnoStatus("cannot start the monitor");
  return monitor;
}

absl::Status MonitorProcess::AwaitReady() {
  const absl::MutexLock lock(&mutex_);
  return ReceiveAnswer().status();
}

absl::StatusOr<internal::Answer> MonitorProcess::Call(const internal::Command& command,
                                                      absl::Span<const int> fds) {
  const absl::MutexLock lock(&mutex_);
  const absl::Status sent = control_.Send(command, fds);
  if (absl::IsInvalidArgument(sent)) return sent;
  if (!sent.ok()) control_.Shutdown();
  return ReceiveAnswer();
}

absl::StatusOr<internal::Answer> MonitorProcess::ReceiveAnswer() {
  internal::Answer answer;
  if (!control_.Receive(answer).ok()) return absl::AbortedError(PostMortem());
  answer.mutable_error()->set_message(Printable(answer.error().message()));
  RETURN_IF_ERROR(FromProto(answer.error()));
  return answer;
}

void MonitorProcess::RequestStop() const { shutdown(notices_.fd(), SHUT_WR); }

void MonitorProcess::Signal(int signal) const { kill(pid_, signal); }

std::string MonitorProcess::PostMortem() const {
  Signal(SIGKILL);
  siginfo_t end{};
  waitid(P_PID, pid_, &end, WEXITED | WNOWAIT);
  const absl::MutexLock lock(&words_mutex_);
  char buffer[2048];
  if (const ssize_t size = read(last_words_.get(), buffer, sizeof buffer);
      size > 0 && words_.empty()) {
    words_ = ": " + Printable(absl::StripAsciiWhitespace(absl::string_view(buffer, size)));
  }
  return absl::StrCat("the sandbox's monitor ",
                      end.si_code == CLD_EXITED ? "exited with status " : "died of signal ",
                      end.si_status, words_);
}

}  // namespace kvmsbx
