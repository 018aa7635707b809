// The mount table as /proc shows it. It names no source on the host.
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <linux/magic.h>
#include <sys/sysmacros.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/procfs/process_text.h"

namespace kvmsbx {
namespace {

const char* TypeName(const MountInfo& mount) {
  constexpr std::pair<long, const char*> kNames[] = {
      {PROC_SUPER_MAGIC, "proc"},   {SYSFS_MAGIC, "sysfs"},
      {TMPFS_MAGIC, "tmpfs"},       {DEVPTS_SUPER_MAGIC, "devpts"},
      {EXT4_SUPER_MAGIC, "ext4"},   {XFS_SUPER_MAGIC, "xfs"},
      {BTRFS_SUPER_MAGIC, "btrfs"}, {OVERLAYFS_SUPER_MAGIC, "overlay"},
      {NFS_SUPER_MAGIC, "nfs"},     {V9FS_MAGIC, "9p"},
      {FUSE_SUPER_MAGIC, "fuse"},   {SQUASHFS_MAGIC, "squashfs"}};
  for (const auto& [magic, name] : kNames) {
    if (magic == mount.filesystem_type) return name;
  }
  return "hostfs";
}

const char* Mode(const MountInfo& mount) { return mount.writable ? "rw" : "ro"; }

std::string Escaped(const std::string& path) {
  return absl::StrReplaceAll(path,
                             {{" ", "\\040"}, {"\t", "\\011"}, {"\n", "\\012"}, {"\\", "\\134"}});
}

dev_t DeviceOf(const MountInfo& mount) {
  for (const char* tree : {"/proc", "/sys", "/dev", "/dev/pts"}) {
    if (mount.path == tree) return TreeDevice(mount.filesystem_type);
  }
  return mount.device;
}

// The mounts beneath the reader's root, by the paths that it knows them by.
std::vector<MountInfo> VisibleMounts(Task& reader) {
  const std::string name = reader.fs().root()->Name();
  const std::string root = name == "/" ? name : name + "/";
  std::vector<MountInfo> visible;
  for (MountInfo& mount : reader.kernel().vfs().Mounts()) {
    if (mount.path != name && !mount.path.starts_with(root)) continue;
    mount.device = DeviceOf(mount);
    mount.path = mount.path == name ? "/" : mount.path.substr(root.size() - 1);
    visible.push_back(std::move(mount));
  }
  return visible;
}

// The mount that holds the place where `child` is mounted. The root is its own.
size_t ParentOf(const std::vector<MountInfo>& mounts, size_t child) {
  size_t parent = child, longest = 0;
  for (size_t i = 0; i < mounts.size(); ++i) {
    const std::string& path = mounts[i].path;
    const bool holds = path == "/" || mounts[child].path.starts_with(path + "/");
    if (holds && path.size() > longest) {
      parent = i;
      longest = path.size();
    }
  }
  return parent;
}

}  // namespace

Result<std::string> MountsText(Task& reader) {
  std::string text;
  for (const MountInfo& mount : VisibleMounts(reader)) {
    absl::StrAppendFormat(&text, "%s %s %s %s,nosuid 0 0\n", TypeName(mount), Escaped(mount.path),
                          TypeName(mount), Mode(mount));
  }
  return text;
}

Result<std::string> MountinfoText(Task& reader) {
  const std::vector<MountInfo> mounts = VisibleMounts(reader);
  std::string text;
  for (size_t i = 0; i < mounts.size(); ++i) {
    const MountInfo& mount = mounts[i];
    absl::StrAppendFormat(&text, "%u %u %u:%u / %s %s,nosuid - %s %s %s\n", i + 1,
                          ParentOf(mounts, i) + 1, major(mount.device), minor(mount.device),
                          Escaped(mount.path), Mode(mount), TypeName(mount), TypeName(mount),
                          Mode(mount));
  }
  return text;
}

}  // namespace kvmsbx
