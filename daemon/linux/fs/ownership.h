// Who owns a file and who may use it, as the guest sees it.
//
// The host sees one user. What it cannot or must not store is remembered here, as fakeroot does:
// other owners, setuid bits and device numbers. It lasts as long as the sandbox.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/synchronization/mutex.h>

#include <atomic>
#include <deque>
#include <string_view>

#include "base/result.h"
#include "daemon/linux/fs/location.h"
#include "daemon/linux/task/credentials.h"

namespace kvmsbx {

class Task;

inline constexpr mode_t kPermissionBits = 07777;

struct Inode {
  mode_t type() const { return status.st_mode & S_IFMT; }

  FileStatus status = {};  // As the guest sees it.
  mode_t host_mode = 0;
  bool on_host = false;
  bool ours = false;           // The monitor's own user owns it on the host.
  bool made_by_guest = false;  // Known only of FIFOs, sockets and devices.
};

// What a guest would have a file be.
struct Attributes {
  uid_t uid = 0;
  gid_t gid = 0;
  mode_t mode = 0;
  dev_t device = 0;

  // The most of `mode` that may reach the host.
  mode_t HostMode() const;
};

class Ownership {
 public:
  Ownership();
  void SetOwner(uid_t uid, gid_t gid);

  Inode Translate(const FileStatus& host_status) const;
  bool IsOwner(const Credentials& credentials) const { return credentials.uid.filesystem == uid_; }
  // Whether the host refuses to search every directory that the guest should be refused.
  bool HostChecksSearch(const Credentials& credentials) const;
  bool has_devices() const { return has_devices_; }

  // Whether Created() has anything to do.
  bool MustRecord(const Attributes& attributes) const;
  // For a new host file. Returns it as the guest sees it.
  Inode Created(const FileStatus& host_status, const Attributes& attributes);
  // Stores what it can in the host file `fd`, and remembers the rest.
  Result<> Change(int fd, const Inode& inode, const Attributes& attributes);
  // Changes the mode on the host alone. It may fail, and the host then refuses what needed it.
  void ChangeHostMode(int fd, const Inode& inode, mode_t host_mode);
  // One of its names is gone.
  void Unlinked(const Inode& inode);

 private:
  struct Record {
    Attributes attributes;
    // When the host's mode is no longer this, someone outside has changed it, and theirs counts.
    mode_t host_mode = 0;
    bool made_by_guest = false;
    bool unlinked = false;
  };

  bool IsPlain(const Attributes& attributes, mode_t host_mode) const;
  Result<> Store(int fd, const Inode& inode, const Attributes& attributes, mode_t host_mode);
  void Keep(FileId id, const Record& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uid_t host_uid_;
  const gid_t host_gid_;
  uid_t uid_;
  gid_t gid_;
  std::atomic<bool> has_records_ = false;
  std::atomic<bool> has_directories_ = false;
  std::atomic<bool> has_devices_ = false;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<FileId, Record> records_ ABSL_GUARDED_BY(mutex_);
  // The latest files to lose their last name. They may still be open.
  std::deque<FileId> unlinked_ ABSL_GUARDED_BY(mutex_);
};

Ownership& OwnershipOf(Task& task);
// The host object of a location, or -1.
int HostFdOf(const Location& location);
Result<Inode> Inspect(Task& task, const Location& location);
// `fd` itself, or `path` beneath it if that is not empty. It follows no link.
Result<Inode> InspectHost(Task& task, int fd, const char* path = "");

// By the mode bits and capabilities alone. `mask` is of R_OK, W_OK and X_OK.
bool ModePermits(const Credentials& credentials, const FileStatus& status, int mask);
// As ModePermits, but it leaves to the host what only the host knows: its other users' groups.
bool Permits(Task& task, const Credentials& credentials, const Inode& inode, int mask);
bool Owns(const Credentials& credentials, const Inode& inode);
// Whether the monitor's own user lacks a right on the host that it could give itself.
bool HostWouldRefuse(const Inode& inode, int mask);
void MakeHostAllow(Task& task, const Location& location, const Inode& inode, int mask);

// EROFS, which is reported as a denial of `name` in that directory or of the location itself.
Result<> CheckWritable(Task& task, const Location& location, std::string_view name = {});
// All checks before the task uses an object. The host will then allow that use, if it can.
Result<> CheckAccess(Task& task, const Location& location, const Inode& inode, int mask);
// The owner, group and mode of a new object in `directory`, after the umask.
Attributes AttributesForNew(Task& task, const Inode& directory, mode_t mode);

// Tells the monitor that the policy hid or refused `rest` beneath a location.
void ReportDenial(Task& task, std::string_view operation, const Location& location,
                  std::string_view rest = {});

}  // namespace kvmsbx
