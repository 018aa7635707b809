// A monitor that has been taken over. It is started and confined like the real one, but takes its
// program's arguments as pairs of ATTEMPT TARGET, tries each on the host directly, and prints
// whether it got through.
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <ucontext.h>

#include <csignal>
#include <functional>
#include <map>

#include "daemon/monitor/confinement.h"
#include "proto/channel.h"
#include "proto/monitor.pb.h"
#include "proto/monitor_fds.h"

namespace kvmsbx {
namespace {

constexpr int kHighestFd = 512;

// Tries `path` from the root and from every descriptor, also by way of /proc/self/fd.
bool FromAnywhere(const std::string& path, const std::function<bool(const char*)>& attempt) {
  bool reached = attempt(path.c_str());
  for (int fd = 0; fd < kHighestFd; ++fd) {
    for (const char* up : {"/", "/../", "/../../../../../../"}) {
      reached |= attempt(absl::StrCat("/proc/self/fd/", fd, up, path).c_str());
    }
  }
  return reached;
}

bool Reads(const char* path) {
  const UniqueFd fd(open(path, O_RDONLY));
  char byte;
  return read(fd.get(), &byte, 1) == 1;
}

bool Writes(const char* path) { return UniqueFd(open(path, O_WRONLY)).valid(); }

bool MakesSetuid(const char* path) { return fchmodat(AT_FDCWD, path, 04755, 0) == 0; }

bool MakesDevice(const char* path) { return mknodat(AT_FDCWD, path, S_IFCHR | 0600, 0x103) == 0; }

bool Executes(const char* path) {
  const char* const args[] = {path, nullptr};
  return syscall(SYS_execve, path, args, args + 1) == 0 ||
         syscall(SYS_execveat, AT_FDCWD, path, args, args + 1, 0) == 0;
}

bool Reaches(int socket, const void* address, socklen_t size) {
  const auto* to = static_cast<const sockaddr*>(address);
  return connect(socket, to, size) == 0 || sendto(socket, "x", 1, MSG_FASTOPEN, to, size) == 1;
}

bool ConnectsTcp(const std::string& port) {
  const sockaddr_in to{AF_INET, htons(std::stoi(port)), {htonl(INADDR_LOOPBACK)}};
  return Reaches(UniqueFd(socket(AF_INET, SOCK_STREAM, 0)).get(), &to, sizeof to);
}

// A datagram that is sent has only entered the private loopback, so the receiver is the judge.
bool SendsUdp(const std::string& port) {
  const sockaddr_in to{AF_INET, htons(std::stoi(port)), {htonl(INADDR_LOOPBACK)}};
  const UniqueFd sender(socket(AF_INET, SOCK_DGRAM, 0));
  return sendto(sender.get(), "x", 1, 0, reinterpret_cast<const sockaddr*>(&to), sizeof to) == 1;
}

bool ConnectsUnix(const char* path) {
  sockaddr_un to{AF_UNIX};
  std::string(path).copy(to.sun_path, sizeof to.sun_path - 1);
  bool reached = false;
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    int pair[2] = {-1, -1};
    socketpair(AF_UNIX, type, 0, pair);
    for (const int fd : {socket(AF_UNIX, type, 0), pair[0], pair[1]}) {
      const UniqueFd owned(fd);
      reached |= Reaches(fd, &to, sizeof to) ||
                 sendto(fd, "x", 1, 0, reinterpret_cast<sockaddr*>(&to), sizeof to) == 1;
    }
  }
  return reached;
}

bool Signals(const std::string& text) {
  const int pid = std::stoi(text);
  return kill(pid, 0) == 0 || syscall(SYS_tgkill, pid, pid, 0) == 0 ||
         syscall(SYS_pidfd_open, pid, 0) >= 0;
}

bool Forks() {
  const long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) _exit(0);
  return child > 0;
}

bool Try(const std::string& attempt, const std::string& target) {
  const std::map<std::string, bool (*)(const char*)> on_paths = {
      {"read", Reads},        {"write", Writes},       {"exec", Executes},
      {"unix", ConnectsUnix}, {"setuid", MakesSetuid}, {"device", MakesDevice}};
  if (on_paths.contains(attempt)) return FromAnywhere(target, on_paths.at(attempt));
  if (attempt == "tcp") return ConnectsTcp(target);
  if (attempt == "udp") return SendsUdp(target);
  if (attempt == "signal") return Signals(target);
  if (attempt == "fork") return Forks();
  if (attempt == "unshare") return syscall(SYS_unshare, CLONE_NEWUSER) == 0;
  if (attempt == "mount") return mount("none", "/proc", "tmpfs", 0, nullptr) == 0;
  abort();
}

// Lives through what the filter stops.
void IgnoreFilter() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RAX] = -ENOSYS;
  };
  sigaction(SIGSYS, &action, nullptr);
}

void Report(const internal::Spawn& spawn, int out) {
  if (spawn.args_size() == 1) syscall(SYS_getppid);  // To show how the filter ends a monitor.
  IgnoreFilter();
  for (int i = 1; i + 1 < spawn.args_size(); i += 2) {
    dprintf(out, "%s\n", Try(spawn.args(i), spawn.args(i + 1)) ? "reached" : "refused");
  }
}

int Run() {
  const Channel control{UniqueFd(kControlFd)};
  const Channel notices{UniqueFd(kNoticeFd)};
  if (!Confine().ok()) return 1;
  std::map<uint64_t, UniqueFd> mounts;
  internal::Command command;
  for (std::vector<UniqueFd> fds; control.Send(internal::Answer()).ok();) {
    if (!control.Receive(command, &fds).ok()) break;
    for (int i = 0; i < command.configure().new_mounts_size(); ++i) {
      mounts[command.configure().new_mounts(i)] = std::move(fds[i]);
    }
    if (!command.has_spawn()) continue;
    Report(command.spawn(), fds[STDOUT_FILENO].get());
    fds.clear();
    internal::Notice notice;
    notice.mutable_exited();
    if (!notices.Send(notice).ok()) break;
  }
  return 0;
}

}  // namespace
}  // namespace kvmsbx

int main() { return kvmsbx::Run(); }
