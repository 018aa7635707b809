// Calls that would reach round the view.
#include "daemon/linux/syscalls/table.h"

namespace kvmsbx {
namespace {

constexpr char kPolicyDecides[] = "the policy decides what is mounted";
constexpr char kWholeFilesystem[] = "it concerns a whole file system of the host";
constexpr char kNoPath[] = "a handle names a file without a path that rules could check";

const SyscallFamily kFamily("Mounts", {
                                          REFUSED(mount, EPERM, kPolicyDecides),
                                          REFUSED(umount2, EPERM, kPolicyDecides),
                                          REFUSED(pivot_root, EPERM, kPolicyDecides),
                                          REFUSED(open_tree, ENOSYS, kPolicyDecides),
                                          REFUSED(move_mount, ENOSYS, kPolicyDecides),
                                          REFUSED(mount_setattr, ENOSYS, kPolicyDecides),
                                          REFUSED(fsopen, ENOSYS, kPolicyDecides),
                                          REFUSED(fsconfig, ENOSYS, kPolicyDecides),
                                          REFUSED(fsmount, ENOSYS, kPolicyDecides),
                                          REFUSED(fspick, ENOSYS, kPolicyDecides),
                                          REFUSED(fanotify_init, ENOSYS, kWholeFilesystem),
                                          REFUSED(fanotify_mark, ENOSYS, kWholeFilesystem),
                                          REFUSED(quotactl, ENOSYS, kWholeFilesystem),
                                          REFUSED(quotactl_fd, ENOSYS, kWholeFilesystem),
                                          REFUSED(name_to_handle_at, EOPNOTSUPP, kNoPath),
                                          REFUSED(open_by_handle_at, EPERM, kNoPath),
                                      });

}  // namespace
}  // namespace kvmsbx
