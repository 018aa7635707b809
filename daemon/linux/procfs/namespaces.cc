// /proc/PID/ns. A sandbox has one namespace of each kind, which all its processes are in.
#include <absl/strings/str_cat.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/sysmacros.h>

#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

struct Namespace {
  const char* name;
  int type;
  ino_t inode;  // That of Linux's initial one.
};

constexpr Namespace kNamespaces[] = {
    {"cgroup", CLONE_NEWCGROUP, 0xeffffffb}, {"ipc", CLONE_NEWIPC, 0xefffffff},
    {"mnt", CLONE_NEWNS, 0xeffffff8},        {"net", CLONE_NEWNET, 0xeffffff9},
    {"pid", CLONE_NEWPID, 0xeffffffc},       {"user", CLONE_NEWUSER, 0xeffffffd},
    {"uts", CLONE_NEWUTS, 0xeffffffe}};

class NamespaceFile final : public File {
 public:
  NamespaceFile(int flags, const Namespace& kind) : File(flags), kind_(kind) {}

  std::string Name() const override { return absl::StrCat(kind_.name, ":[", kind_.inode, "]"); }
  Result<FileStatus> Stat(Task&) override {
    return VirtualStatus(makedev(0, 4), kind_.inode, S_IFREG | 0444);
  }

  Result<std::shared_ptr<File>> Reopen(Task&, int flags) override {
    if ((flags & O_ACCMODE) != O_RDONLY) return Errno{EPERM};
    return std::make_shared<NamespaceFile>(flags, kind_);
  }

  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override {
    const bool user = kind_.type == CLONE_NEWUSER;
    switch (request) {
      case NS_GET_NSTYPE:
        return kind_.type;
      case NS_GET_PARENT:
        return Errno{user || kind_.type == CLONE_NEWPID ? EPERM : EINVAL};
      case NS_GET_USERNS:
        return Errno{EPERM};
      case NS_GET_OWNER_UID:
        if (!user) return Errno{EINVAL};
        TRY(task.memory().Write(GuestPtr<uid_t>(argument), 0));
        return 0;
      default:
        return Errno{ENOTTY};
    }
  }

 private:
  const Namespace& kind_;
};

}  // namespace

void ListNamespaces(Listing& out) {
  for (const Namespace& kind : kNamespaces) {
    const auto follow = [&kind](Task&) { return std::make_shared<NamespaceFile>(O_RDONLY, kind); };
    out.Add(kind.name, {.mode = S_IFLNK | 0777, .follow = follow});
  }
}

}  // namespace kvmsbx
