#include "daemon/monitor/seccomp_filter.h"

#include <absl/cleanup/cleanup.h>
#include <linux/kvm.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "daemon/linux/dev/terminal_ioctls.h"
#include "daemon/linux/net/host_options.h"
#include "policy/syscall_rules.h"

namespace kvmsbx {
namespace {

constexpr int kAllowedCalls[] = {
#include "daemon/monitor/allowed_calls.inc"
};

// Besides KVM's and the terminals'.
constexpr unsigned kAllowedIoctls[] = {FIONBIO, TIOCGPTPEER, SIOCATMARK, SIOCOUTQNSD};

constexpr scmp_arg_cmp Bits(unsigned argument, uint64_t mask, uint64_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

constexpr scmp_arg_cmp Is(unsigned argument, uint32_t value) {
  return Bits(argument, UINT32_MAX, value);
}

class Rules {
 public:
  explicit Rules(scmp_filter_ctx filter) : filter_(filter) {}

  void Allow(int call, std::initializer_list<scmp_arg_cmp> tests = {}) {
    Add(SCMP_ACT_ALLOW, call, tests);
  }
  void Refuse(int call, int error, std::initializer_list<scmp_arg_cmp> tests = {}) {
    Add(SCMP_ACT_ERRNO(error), call, tests);
  }
  int error() const { return error_; }

 private:
  void Add(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> tests) {
    const int result = seccomp_rule_add_array(filter_, action, call, tests.size(), tests.begin());
    if (result != 0) error_ = -result;
  }

  scmp_filter_ctx filter_;
  int error_ = 0;
};

void AddThreadRules(Rules& rules) {
  constexpr uint64_t kNewNamespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                      CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
  rules.Allow(SYS_clone, {Bits(0, CLONE_THREAD | kNewNamespaces, CLONE_THREAD)});
  // Its flags are in memory, where no filter can see them. glibc then uses clone.
  rules.Refuse(SYS_clone3, ENOSYS);
  // glibc tries these, and does without.
  for (const int call : {SYS_set_robust_list, SYS_mremap}) rules.Refuse(call, ENOSYS);
  for (const int option : {PR_SET_NAME, PR_SET_TIMERSLACK}) rules.Allow(SYS_prctl, {Is(0, option)});
}

void AddFileRules(Rules& rules) {
  rules.Allow(SYS_fchmodat, {Bits(2, S_ISUID | S_ISGID, 0)});
  for (const mode_t bit : {S_ISUID, S_ISGID})
    rules.Refuse(SYS_fchmodat, EPERM, {Bits(2, bit, bit)});
  rules.Allow(SYS_ioctl, {Bits(1, _IOC_TYPEMASK << _IOC_TYPESHIFT, KVMIO << _IOC_TYPESHIFT)});
  for (const unsigned request : kAllowedIoctls) rules.Allow(SYS_ioctl, {Is(1, request)});
  for (const auto& known : kHostTerminalIoctls) rules.Allow(SYS_ioctl, {Is(1, known.request)});
}

void AddSocketRules(Rules& rules) {
  constexpr uint32_t kTypeBits = ~uint32_t{SOCK_NONBLOCK | SOCK_CLOEXEC};
  // A Unix socket that is unconnected or takes datagrams could reach a host socket in a grant.
  for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
    rules.Allow(SYS_socketpair, {Is(0, AF_UNIX), Bits(1, kTypeBits, type)});
  }
  for (const int family : {AF_INET, AF_INET6}) {
    for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
      rules.Allow(SYS_socket, {Is(0, family), Bits(1, kTypeBits, type), Is(2, 0)});
    }
  }
  for (const auto& [level, name] : kHostSocketOptions) {
    rules.Allow(SYS_setsockopt, {Is(1, level), Is(2, name)});
  }
  // MSG_FASTOPEN is a connect.
  rules.Allow(SYS_sendmsg, {Bits(2, MSG_FASTOPEN, 0)});
  rules.Allow(SYS_sendto, {Bits(3, MSG_FASTOPEN, 0)});
}

void ReportForbiddenCall(int, siginfo_t* info, void* context) {
  const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  dprintf(STDERR_FILENO,
          "it made a host system call that is not allowed: %s(%#llx, %#llx, %#llx)\n",
          SyscallName(info->si_syscall).c_str(), registers[REG_RDI], registers[REG_RSI],
          registers[REG_RDX]);
  _exit(128 + SIGSYS);
}

}  // namespace

absl::Status InstallSeccompFilter() {
  struct sigaction report {};
  report.sa_sigaction = ReportForbiddenCall;
  report.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &report, nullptr);

  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
  if (filter == nullptr) return absl::InternalError("cannot make a seccomp filter");
  const absl::Cleanup release = [&] { seccomp_release(filter); };
  seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
  Rules rules(filter);
  for (const int call : kAllowedCalls) rules.Allow(call);
  AddThreadRules(rules);
  AddFileRules(rules);
  AddSocketRules(rules);
  // The kernel answers unconditional calls from a bitmap, so only these run the filter.
  seccomp_syscall_priority(filter, SYS_ioctl, 255);
  seccomp_syscall_priority(filter, SYS_sendmsg, 254);
  const int error = rules.error() != 0 ? rules.error() : -seccomp_load(filter);
  return absl::ErrnoToStatus(error, "cannot install the seccomp filter");
}

}  // namespace kvmsbx
