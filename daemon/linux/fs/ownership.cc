#include "daemon/linux/fs/ownership.h"

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/node.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr mode_t kSetIdBits = S_ISUID | S_ISGID;
constexpr int kOwnerShift = 6, kGroupShift = 3;
constexpr size_t kUnlinkedKept = 4096;

bool IsDevice(mode_t mode) { return S_ISCHR(mode) || S_ISBLK(mode); }
bool IsSpecial(mode_t mode) { return IsDevice(mode) || S_ISFIFO(mode) || S_ISSOCK(mode); }

}  // namespace

mode_t Attributes::HostMode() const {
  const mode_t type = IsDevice(mode) ? S_IFREG : mode & S_IFMT;
  return type | (mode & kPermissionBits & ~kSetIdBits);
}

Ownership::Ownership()
    : host_uid_(geteuid()), host_gid_(getegid()), uid_(host_uid_), gid_(host_gid_) {}

void Ownership::SetOwner(uid_t uid, gid_t gid) {
  uid_ = uid;
  gid_ = gid;
}

Inode Ownership::Translate(const FileStatus& host_status) const {
  Inode inode = {.status = host_status,
                 .host_mode = host_status.st_mode,
                 .on_host = true,
                 .ours = host_status.st_uid == host_uid_};
  FileStatus& status = inode.status;
  status.st_uid = inode.ours ? uid_ : 0;
  status.st_gid = inode.ours || status.st_gid == host_gid_ ? gid_ : 0;
  if (!has_records_) return inode;

  absl::MutexLock lock(&mutex_);
  const auto found = records_.find(FileId::Of(status));
  if (found == records_.end()) return inode;
  const Record& record = found->second;
  // The host has given the number to a file that was made outside.
  if (record.unlinked && status.st_nlink > 0) return inode;
  if ((record.host_mode & S_IFMT) != inode.type()) return inode;
  status.st_uid = record.attributes.uid;
  status.st_gid = record.attributes.gid;
  if (record.host_mode == inode.host_mode) status.st_mode = record.attributes.mode;
  if (IsDevice(status.st_mode)) status.st_rdev = record.attributes.device;
  inode.made_by_guest = record.made_by_guest;
  return inode;
}

bool Ownership::HostChecksSearch(const Credentials& credentials) const {
  return credentials.Can(CAP_DAC_OVERRIDE) || credentials.Can(CAP_DAC_READ_SEARCH) ||
         (IsOwner(credentials) && !has_directories_);
}

bool Ownership::IsPlain(const Attributes& attributes, mode_t host_mode) const {
  return attributes.uid == uid_ && attributes.gid == gid_ && attributes.mode == host_mode &&
         !IsSpecial(attributes.mode);
}

bool Ownership::MustRecord(const Attributes& attributes) const {
  return has_records_ || !IsPlain(attributes, attributes.HostMode());
}

void Ownership::Keep(FileId id, const Record& record) {
  if (IsPlain(record.attributes, record.host_mode)) {
    records_.erase(id);
  } else {
    records_[id] = record;
    if (S_ISDIR(record.attributes.mode)) has_directories_ = true;
    if (IsDevice(record.attributes.mode)) has_devices_ = true;
  }
  has_records_ = !records_.empty();
}

Inode Ownership::Created(const FileStatus& host_status, const Attributes& attributes) {
  if (MustRecord(attributes)) {
    absl::MutexLock lock(&mutex_);
    Keep(FileId::Of(host_status),
         {.attributes = attributes, .host_mode = host_status.st_mode, .made_by_guest = true});
  }
  return Translate(host_status);
}

Result<> Ownership::Store(int fd, const Inode& inode, const Attributes& attributes,
                          mode_t host_mode) {
  host_mode &= ~kSetIdBits;
  absl::MutexLock lock(&mutex_);
  if (!S_ISLNK(host_mode)) {
    TRY(HostResult(fchmodat(AT_FDCWD, HostFdPath(fd).c_str(), host_mode & kPermissionBits, 0)));
  }
  Keep(FileId::Of(inode.status),
       {.attributes = attributes, .host_mode = host_mode, .made_by_guest = inode.made_by_guest});
  return {};
}

Result<> Ownership::Change(int fd, const Inode& inode, const Attributes& attributes) {
  if (!inode.ours) return Errno{EPERM};
  return Store(fd, inode, attributes,
               (inode.host_mode & S_IFMT) | (attributes.mode & kPermissionBits));
}

void Ownership::ChangeHostMode(int fd, const Inode& inode, mode_t host_mode) {
  const FileStatus& status = inode.status;
  (void)Store(fd, inode, {status.st_uid, status.st_gid, status.st_mode, status.st_rdev}, host_mode);
}

void Ownership::Unlinked(const Inode& inode) {
  if (!has_records_ || (inode.type() != S_IFDIR && inode.status.st_nlink > 1)) return;
  absl::MutexLock lock(&mutex_);
  const auto found = records_.find(FileId::Of(inode.status));
  if (found == records_.end()) return;
  found->second.unlinked = true;
  unlinked_.push_back(found->first);
  if (unlinked_.size() <= kUnlinkedKept) return;
  const auto oldest = records_.find(unlinked_.front());
  if (oldest != records_.end() && oldest->second.unlinked) records_.erase(oldest);
  unlinked_.pop_front();
}

Ownership& OwnershipOf(Task& task) { return task.kernel().vfs().ownership(); }

int HostFdOf(const Location& location) {
  if (location.fd) return location.fd->get();
  return location.file ? location.file->host_fd() : -1;
}

Result<Inode> InspectHost(Task& task, int fd, const char* path) {
  FileStatus status;
  TRY(HostResult(fstatat(fd, path, &status, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)));
  return OwnershipOf(task).Translate(status);
}

Result<Inode> Inspect(Task& task, const Location& location) {
  if (location.node) return Inode{.status = TRY(location.node->Stat(task))};
  if (location.fd) return InspectHost(task, location.fd->get());
  Inode inode = HostFdOf(location) >= 0 ? TRY(InspectHost(task, HostFdOf(location))) : Inode();
  inode.status = TRY(location.file->Stat(task));
  return inode;
}

bool ModePermits(const Credentials& credentials, const FileStatus& status, int mask) {
  const int shift = credentials.uid.filesystem == status.st_uid ? kOwnerShift
                    : credentials.InGroup(status.st_gid)        ? kGroupShift
                                                                : 0;
  if ((mask & ~(status.st_mode >> shift)) == 0) return true;
  const bool directory = S_ISDIR(status.st_mode);
  const int read_and_search = directory ? R_OK | X_OK : R_OK;
  if ((mask & ~read_and_search) == 0 && credentials.Can(CAP_DAC_READ_SEARCH)) return true;
  const bool executable = directory || (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
  return credentials.Can(CAP_DAC_OVERRIDE) && (executable || (mask & X_OK) == 0);
}

bool Permits(Task& task, const Credentials& credentials, const Inode& inode, int mask) {
  if (inode.on_host && !inode.ours && OwnershipOf(task).IsOwner(credentials)) {
    // The host is never asked to execute anything.
    mask &= inode.type() == S_IFDIR ? 0 : X_OK;
  }
  return ModePermits(credentials, inode.status, mask);
}

bool Owns(const Credentials& credentials, const Inode& inode) {
  return credentials.uid.filesystem == inode.status.st_uid || credentials.Can(CAP_FOWNER);
}

bool HostWouldRefuse(const Inode& inode, int mask) {
  return inode.ours && (mask & ~(inode.host_mode >> kOwnerShift)) != 0;
}

void MakeHostAllow(Task& task, const Location& location, const Inode& inode, int mask) {
  if (!location.fd || !location.mount->writable) return;
  mode_t wanted = inode.host_mode | mask << kOwnerShift;
  // Writing through a mapping would leave the bits on what is then the guest's program.
  if ((mask & W_OK) != 0 && S_ISREG(wanted)) wanted &= ~kSetIdBits;
  if (inode.ours && wanted != inode.host_mode) {
    OwnershipOf(task).ChangeHostMode(location.fd->get(), inode, wanted);
  }
}

Result<> CheckWritable(Task& task, const Location& location, std::string_view name) {
  if (!location.mount || location.mount->writable) return {};
  ReportDenial(task, "write", location, name);
  return Errno{EROFS};
}

Result<> CheckAccess(Task& task, const Location& location, const Inode& inode, int mask) {
  if ((mask & W_OK) != 0 && !IsSpecial(inode.type())) TRY(CheckWritable(task, location));
  if (!Permits(task, task.credentials(), inode, mask)) return Errno{EACCES};
  MakeHostAllow(task, location, inode, mask);
  return {};
}

Attributes AttributesForNew(Task& task, const Inode& directory, mode_t mode) {
  const Credentials& credentials = task.credentials();
  Attributes attributes = {credentials.uid.filesystem, credentials.gid.filesystem, mode};
  if ((directory.status.st_mode & S_ISGID) != 0) {
    attributes.gid = directory.status.st_gid;
    if (S_ISDIR(mode)) {
      attributes.mode |= S_ISGID;
    } else if ((mode & S_IXGRP) != 0 && !credentials.InGroup(attributes.gid) &&
               !credentials.Can(CAP_FSETID)) {
      attributes.mode &= ~S_ISGID;
    }
  }
  if (!S_ISLNK(mode)) attributes.mode &= ~task.fs().umask();
  return attributes;
}

void ReportDenial(Task& task, std::string_view operation, const Location& location,
                  std::string_view rest) {
  const Result<std::string> path = PathOf(location);
  if (path.ok()) task.kernel().host().Denied(task, operation, JoinPath(*path, rest));
}

}  // namespace kvmsbx
