// `doctor`: what this machine lacks for running sandboxes, and how to get it.
#include <absl/strings/str_format.h>
#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/files.h"
#include "client/cli/command.h"
#include "client/cli/display.h"
#include "client/cli/session.h"
#include "client/process.h"
#include "policy/mistake.h"
#include "proto/records.pb.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

using internal::Finding;

// Without a remedy, all is well.
Finding Found(const char* check, absl::string_view detail, const char* remedy = nullptr) {
  Finding finding;
  finding.set_check(check);
  finding.set_ok(remedy == nullptr);
  finding.set_detail(Printable(detail));
  if (remedy != nullptr) finding.set_remedy(remedy);
  return finding;
}

Finding CheckKernel() {
  utsname system;
  uname(&system);
  int major = 0, minor = 0;
  sscanf(system.release, "%d.%d", &major, &minor);
  const bool recent = std::pair(major, minor) >= std::pair(5, 12);  // for mount_setattr
  return Found("kernel", system.release, recent ? nullptr : "Boot Linux 5.12 or later.");
}

Finding CheckKvm() {
  const UniqueFd kvm(open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (!kvm.valid()) {
    const bool forbidden = errno == EACCES;
    return Found("kvm", ErrnoStatus("cannot open /dev/kvm").message(),
                 forbidden ? "Join its group (sudo usermod -aG kvm $USER) and log in again."
                           : "Turn on virtualisation in the firmware, or nested virtualisation "
                             "for a virtual machine, then: sudo modprobe kvm_intel (or kvm_amd). "
                             "Give a container --device /dev/kvm.");
  }
  if (ioctl(kvm.get(), KVM_GET_API_VERSION, 0) != KVM_API_VERSION) {
    return Found("kvm", "/dev/kvm is not KVM", "Give a container the host's: --device /dev/kvm.");
  }
  return Found("kvm", "/dev/kvm can be used");
}

Finding CheckNamespaces() {
  const pid_t child = fork();
  if (child == 0) {
    // AppArmor may let the namespace be made, and then refuse its use.
    const bool usable = unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == 0 &&
                        mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0;
    _exit(usable ? 0 : errno);
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (status == 0) return Found("namespaces", "user namespaces can be made");
  return Found("namespaces",
               absl::StrCat("cannot use a user namespace: ", strerror(WEXITSTATUS(status))),
               "Check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone. "
               "On Ubuntu, install deploy/apparmor/kvmsbx. In a container, allow namespaces.");
}

Finding CheckPrograms() {
  for (const char* name : {"kvmsbxd", "kvmsbx-supervisor", "kvmsbx-monitor"}) {
    const std::string path = SiblingProgram(name).value_or(name);
    if (access(path.c_str(), X_OK) == 0) continue;
    return Found("programs", ErrnoStatus(path).message(),
                 "Keep all of build/bin together; deploy/quickstart builds it.");
  }
  return Found("programs", "the daemon, supervisor and monitor are beside this client");
}

absl::Status TryRun(const Connection& daemon) {
  v1::RunRequest::Start start;
  start.mutable_process()->add_args("/bin/true");
  const auto end = TRY_STATUS(TRY_STATUS(Process::Run(daemon, start)).Communicate({.input = -1}));
  if (end.exit().code() == 0) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("/bin/true gave status ", end.exit().code(), ". ", end.exit().message()));
}

void CheckDaemon(const Session& session, std::vector<Finding>& findings) {
  const auto daemon = session.Connect();
  const auto info = daemon.ok() ? daemon->Call(api::kInfo, {}) : daemon.status();
  if (!info.ok()) {
    findings.push_back(Found("daemon", info.status().message(),
                             "Start kvmsbxd there, or check --address, KVMSBX_ADDRESS and --tls."));
    return;
  }
  findings.push_back(
      Found("daemon", absl::StrCat("kvmsbxd ", info->version(), " knows you as ", info->caller())));
  findings.push_back(Found("limits", info->cgroup().empty()
                                         ? "enforced without a cgroup: " + info->no_cgroup_reason()
                                         : "enforced by the cgroup " + info->cgroup()));
  const absl::Status ran = TryRun(*daemon);
  if (ran.ok() || (!daemon->local() && absl::IsPermissionDenied(ran))) {
    findings.push_back(Found(
        "sandbox", ran.ok() ? "/bin/true ran in one" : absl::StrCat("not tried: ", ran.message())));
  } else {
    findings.push_back(Found("sandbox", ran.message(), "Mend this on the daemon's machine."));
  }
}

class Doctor : public Command {
  void Declare(Arguments& arguments) override { arguments.Json(json_); }

  absl::StatusOr<int> Execute(Session& session) override {
    std::vector<Finding> findings;
    // A daemon that was named may have rights, or a machine, of its own.
    if (session.addresses().empty()) {
      findings = {CheckKernel(), CheckKvm(), CheckNamespaces(), CheckPrograms()};
    }
    CheckDaemon(session, findings);
    std::vector<const google::protobuf::Message*> all;
    for (const Finding& finding : findings) {
      all.push_back(&finding);
      if (json_) continue;
      Print(absl::StrFormat("%-5s %-11s %s", finding.ok() ? "ok" : "FAIL", finding.check(),
                            finding.detail()));
      if (!finding.ok()) Print(absl::StrFormat("%17s %s", "", finding.remedy()));
    }
    if (json_) PrintJsonArray(all);
    // The trial decides: a profile may allow the supervisor what this client may not do.
    return findings.back().ok() ? 0 : 1;
  }

  bool json_ = false;
};

}  // namespace

std::vector<CommandEntry> DoctorCommands() {
  return {{"doctor", "Check that sandboxes can run, and say what is missing", "doctor",
           CommandEntry::Make<Doctor>}};
}

}  // namespace kvmsbx
