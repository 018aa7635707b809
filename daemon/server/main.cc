// kvmsbxd: serves the API of proto/api.proto, with a supervisor for each sandbox.
#include <grp.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/files.h"
#include "daemon/server/handlers.h"
#include "daemon/server/log.h"
#include "daemon/server/options.h"
#include "daemon/server/policy_directory.h"
#include "daemon/server/unix_listener.h"
#include "policy/file_rules.h"
#include "policy/mistake.h"
#include "policy/units.h"
#include "proto/cgroup_delegation.h"

namespace kvmsbx {
namespace {

constexpr unsigned kShutdownSeconds = 15;
// How long a client that has connected gets to make its call, when the daemon is about to leave.
constexpr int kLastCallMs = 100;

std::string FromHere(const std::string& path) {
  char here[PATH_MAX];
  return AbsolutePath(path, getcwd(here, sizeof here) != nullptr ? here : "/");
}

std::string DefaultStateDirectory(const std::string& runtime_directory) {
  if (const char* state = getenv("XDG_STATE_HOME"); state != nullptr && state[0] == '/') {
    return absl::StrCat(state, "/kvmsbx");
  }
  const char* home = getenv("HOME");
  struct stat status;
  const bool own = home != nullptr && stat(home, &status) == 0 && status.st_uid == geteuid();
  return own ? FromHere(home) + "/.local/state/kvmsbx" : runtime_directory + "/state";
}

// Returns a signalfd for the signals that the daemon acts on.
UniqueFd PrepareProcess() {
  TuneProcessForStreaming();
  umask(077);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  signal(SIGCHLD, SIG_IGN);  // The kernel reaps supervisors.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

class Server {
 public:
  explicit Server(Options options) : options_(std::move(options)), signals_(PrepareProcess()) {}

  absl::Status Start() {
    RETURN_IF_ERROR(ReadAddresses());
    RETURN_IF_ERROR(ClaimDirectories());
    auto cgroup = ClaimDelegatedCgroup();
    daemon_.emplace(options_.state_directory, supervisor_directory_, options_.warm);
    LogInfo(cgroup.ok() ? "limits use the cgroup " + *cgroup
                        : absl::StrCat("limits use no cgroup: ", cgroup.status().message()));
    daemon_->cgroup = std::move(cgroup);
    if (!options_.clients_file.empty()) RETURN_IF_ERROR(LoadClients());
    daemon_->policies.CatchUp();
    if (!options_.policy_directory.empty()) {
      policy_directory_.emplace(FromHere(options_.policy_directory), daemon_->policies,
                                daemon_->audit_log);
      RETURN_IF_ERROR(policy_directory_->Start());
    }
    transport_ = TRY_STATUS(Transport::Start(Routes(*daemon_), tcp_addresses_, tls_));
    for (UnixListener& listener : listeners_) RETURN_IF_ERROR(listener.Open());
    for (const std::string& address : options_.listen) LogInfo("listening on " + address);
    return absl::OkStatus();
  }

  absl::Status Serve() {
    for (;;) {
      const std::optional<uint64_t> before = transport_->Activity();
      const Woken woken = ServeOnce(idle_ms_);
      if (woken == Woken::kToStop) {
        for (const UnixListener& listener : listeners_) listener.Unlink();
        return absl::OkStatus();
      }
      if (woken == Woken::kByWork || !IdleSince(before)) continue;
      // From here on, a new client starts another daemon, but one may have just connected.
      for (const UnixListener& listener : listeners_) listener.Unlink();
      Woken last;
      do last = ServeOnce(kLastCallMs);
      while (last == Woken::kByWork);
      if (last == Woken::kToStop || IdleSince(before)) return absl::OkStatus();
      for (UnixListener& listener : listeners_) RETURN_IF_ERROR(listener.Open());
    }
  }

  // Ends every sandbox, lets clients hear of it, and waits until no supervisor is left.
  void Stop() {
    LogInfo("shutting down");
    alarm(kShutdownSeconds);
    daemon_->registry.Close();
    daemon_->events.Close();
    transport_->Stop();
    while (wait(nullptr) >= 0 || errno == EINTR) {
    }
  }

 private:
  enum class Woken { kByWork, kByTimeout, kToStop };

  absl::Status ReadAddresses() {
    if (!options_.idle_exit.empty()) {
      const absl::Duration idle = TRY_STATUS(ParseDuration(options_.idle_exit));
      if (idle < absl::Milliseconds(INT_MAX)) {
        idle_ms_ = static_cast<int>(absl::ToInt64Milliseconds(idle));
      }
    }
    std::optional<gid_t> group_id;
    if (!options_.group.empty()) {
      const group* entry = getgrnam(options_.group.c_str());
      if (entry == nullptr) return Mistake(options_.group, "is not a group");
      group_id = entry->gr_gid;
    }
    if (options_.listen.empty()) {
      options_.listen = {
          absl::StrCat("unix:", TRY_STATUS(UserRuntimeDirectory()), "/", kSocketName)};
    }
    for (const std::string& address : options_.listen) {
      if (const auto path = UnixSocketPath(address)) {
        listeners_.emplace_back(FromHere(*path), group_id);
      } else if (address.find(':') == std::string::npos) {
        return Mistake(address, "is neither unix:PATH nor HOST:PORT");
      } else {
        tcp_addresses_.push_back(address[0] == ':' ? "[::]" + address : address);
      }
    }
    if (tcp_addresses_.empty()) return absl::OkStatus();
    if (options_.tls_directory.empty() || options_.clients_file.empty()) {
      return absl::InvalidArgumentError(
          "TCP needs mutual TLS: give --tls DIR, as deploy/make-certs makes it, and --clients "
          "FILE");
    }
    tls_ = TRY_STATUS(TlsFiles::Read(options_.tls_directory));
    return absl::OkStatus();
  }

  // Supervisors' sockets go under the state directory if one is named. The default one may be
  // shared by several daemons, or machines, so then they go in the user's runtime directory.
  absl::Status ClaimDirectories() {
    const bool named = !options_.state_directory.empty();
    const std::string base =
        named ? FromHere(options_.state_directory) : TRY_STATUS(UserRuntimeDirectory());
    options_.state_directory = named ? base : DefaultStateDirectory(base);
    supervisor_directory_ = base + "/supervisors";
    RETURN_IF_ERROR(MakeDirectories(supervisor_directory_));
    lock_.Reset(open(supervisor_directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!lock_.valid()) return ErrnoStatus(supervisor_directory_);
    if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
    return absl::AlreadyExistsError(
        absl::StrCat("another kvmsbxd is using ", base, "; give this one its own --state-dir"));
  }

  absl::Status LoadClients() { return daemon_->access.Load(FromHere(options_.clients_file)); }

  bool IdleSince(std::optional<uint64_t> activity) const {
    return activity && daemon_->registry.All().empty() && transport_->Activity() == activity;
  }

  Woken ServeOnce(int timeout_ms) {
    std::vector<pollfd> fds = {{signals_.get(), POLLIN}};
    for (const UnixListener& listener : listeners_) fds.push_back({listener.fd(), POLLIN});
    if (poll(fds.data(), fds.size(), timeout_ms) == 0) return Woken::kByTimeout;
    for (const UnixListener& listener : listeners_) {
      if (UniqueFd client = listener.Accept(); client.valid()) transport_->Adopt(std::move(client));
    }
    signalfd_siginfo received;
    if (fds[0].revents == 0 || read(signals_.get(), &received, sizeof received) < 0) {
      return Woken::kByWork;
    }
    if (received.ssi_signo != SIGHUP || options_.clients_file.empty()) return Woken::kToStop;
    if (const absl::Status status = LoadClients(); status.ok()) {
      LogInfo("read the clients file again");
    } else {
      LogWarning(absl::StrCat("rights stay as they were: ", status.message()));
    }
    return Woken::kByWork;
  }

  Options options_;
  const UniqueFd signals_;
  int idle_ms_ = -1;
  std::vector<UnixListener> listeners_;
  std::vector<std::string> tcp_addresses_;
  TlsFiles tls_;
  std::string supervisor_directory_;
  UniqueFd lock_;
  std::optional<Daemon> daemon_;
  std::optional<PolicyDirectory> policy_directory_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace
}  // namespace kvmsbx

int main(int argc, char** argv) {
  kvmsbx::Server server(kvmsbx::Options::Parse(argc, argv));
  absl::Status status = server.Start();
  if (status.ok()) {
    status = server.Serve();
    server.Stop();
  }
  // Other threads still use `server`, so no destructor may run.
  if (status.ok()) _exit(0);
  fprintf(stderr, "kvmsbxd: %s\n", std::string(status.message()).c_str());
  _exit(absl::IsAlreadyExists(status) ? kvmsbx::kExitDaemonExists : 1);
}
