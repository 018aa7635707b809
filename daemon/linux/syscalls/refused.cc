// Calls that are refused on purpose, each with the errno that makes programs fall back.
#include "daemon/linux/syscalls/table.h"

namespace kvmsbx {
namespace {

constexpr char kIoUring[] = "its requests would bypass the policy; libraries fall back to epoll";
constexpr char kNoKernel[] = "the sandbox has no kernel to change";
constexpr char kHostOnly[] = "it concerns the host, not the sandbox";
constexpr char kNoKeys[] = "there is no key store";
constexpr char kUsePolicy[] = "the sandbox's policy does this job";
constexpr char kNoPorts[] = "the sandbox has no hardware ports";
constexpr char kSegments[] = "only 64-bit code with flat segments runs";
constexpr char kRemoved[] = "Linux itself lacks it on x86-64";

const SyscallFamily kFamily(
    "Refused on purpose",
    {
        REFUSED(io_uring_setup, ENOSYS, kIoUring),
        REFUSED(io_uring_enter, ENOSYS, kIoUring),
        REFUSED(io_uring_register, ENOSYS, kIoUring),
        REFUSED(bpf, EPERM, kNoKernel),
        REFUSED(init_module, EPERM, kNoKernel),
        REFUSED(finit_module, EPERM, kNoKernel),
        REFUSED(delete_module, EPERM, kNoKernel),
        REFUSED(kexec_load, EPERM, kNoKernel),
        REFUSED(kexec_file_load, EPERM, kNoKernel),
        REFUSED(reboot, EPERM, kHostOnly),
        REFUSED(swapon, EPERM, kHostOnly),
        REFUSED(swapoff, EPERM, kHostOnly),
        REFUSED(acct, EPERM, "there is no process accounting"),
        REFUSED(vhangup, EPERM, "there are no login terminals; closing a pty's master hangs it up"),
        REFUSED(ptrace, EPERM, "one guest process cannot trace another"),
        REFUSED(perf_event_open, ENOSYS, "the host's performance counters are not shared"),
        REFUSED(userfaultfd, ENOSYS, "page faults are handled by the host"),
        REFUSED(add_key, ENOSYS, kNoKeys),
        REFUSED(request_key, ENOSYS, kNoKeys),
        REFUSED(keyctl, ENOSYS, kNoKeys),
        REFUSED(seccomp, ENOSYS, kUsePolicy),
        REFUSED(landlock_create_ruleset, ENOSYS, kUsePolicy),
        REFUSED(landlock_add_rule, ENOSYS, kUsePolicy),
        REFUSED(landlock_restrict_self, ENOSYS, kUsePolicy),
        REFUSED(setns, EINVAL, "a sandbox has one namespace of each kind"),
        REFUSED(iopl, EPERM, kNoPorts),
        REFUSED(ioperm, EPERM, kNoPorts),
        REFUSED(modify_ldt, ENOSYS, kSegments),
        REFUSED(set_thread_area, ENOSYS, kSegments),
        REFUSED(get_thread_area, ENOSYS, kSegments),
        REFUSED(pkey_alloc, ENOSPC, "as on a processor without protection keys"),
        REFUSED(pkey_free, EINVAL, "no protection key can be allocated"),
        REFUSED(pkey_mprotect, ENOSYS,
                "no protection key can be allocated; glibc then uses mprotect"),
        REFUSED(memfd_secret, ENOSYS, "the monitor can read all guest memory"),
        REFUSED(uselib, ENOSYS, kRemoved),
        REFUSED(_sysctl, ENOSYS, kRemoved),
        REFUSED(create_module, ENOSYS, kRemoved),
        REFUSED(get_kernel_syms, ENOSYS, kRemoved),
        REFUSED(query_module, ENOSYS, kRemoved),
        REFUSED(nfsservctl, ENOSYS, kRemoved),
        REFUSED(getpmsg, ENOSYS, kRemoved),
        REFUSED(putpmsg, ENOSYS, kRemoved),
        REFUSED(afs_syscall, ENOSYS, kRemoved),
        REFUSED(tuxcall, ENOSYS, kRemoved),
        REFUSED(security, ENOSYS, kRemoved),
        REFUSED(vserver, ENOSYS, kRemoved),
        REFUSED(lookup_dcookie, ENOSYS, kRemoved),
        REFUSED(epoll_ctl_old, ENOSYS, kRemoved),
        REFUSED(epoll_wait_old, ENOSYS, kRemoved),
    });

}  // namespace
}  // namespace kvmsbx
