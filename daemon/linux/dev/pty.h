// Pseudo-terminals. Each is a pty of the sandbox's own devpts on the host, so its line discipline
// is Linux's. The host knows no guest, so ownership and every signal are seen to here.
//
// Lock order: a Pty, the PtyTable, tasks_mutex.
#pragma once

#include <absl/synchronization/mutex.h>
#include <sys/ioctl.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"
#include "daemon/linux/dev/terminal.h"
#include "daemon/linux/dev/terminal_ioctls.h"

namespace kvmsbx {

class PtyTable;

// Of the slave's side, given either side.
Result<termios2> TerminalModes(int host_fd);

// Whoever holds the master's host fd passes it in, and calls Close before closing it.
class Pty {
 public:
  struct Attributes {
    mode_t permissions;
    uid_t uid;
    gid_t gid;
  };

  Pty(PtyTable& table, unsigned index, Attributes attributes);

  unsigned index() const { return index_; }
  std::string path() const { return "/dev/pts/" + std::to_string(index_); }
  const std::shared_ptr<Terminal>& terminal() const { return terminal_; }
  Attributes attributes() const;
  // -1 keeps a value.
  void SetAttributes(Attributes next);

  // A non-blocking host fd. Call SlaveClosed when it is no longer in use.
  Result<UniqueFd> OpenSlave();
  void SlaveClosed();
  // Writes some of `bytes` to the master without blocking, and sends the signals that they ask for.
  Result<size_t> Type(int master_fd, std::string_view bytes);
  Result<> Resize(int host_fd, const winsize& size);
  // Hangs up the terminal and takes it out of /dev/pts.
  void Close();

 private:
  int SignalFor(const termios2& modes, unsigned char byte) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitLineDiscipline() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  PtyTable& table_;
  const unsigned index_;
  const std::shared_ptr<Terminal> terminal_;
  mutable absl::Mutex mutex_;
  Attributes attributes_ ABSL_GUARDED_BY(mutex_);
  size_t open_slaves_ ABSL_GUARDED_BY(mutex_) = 0;
  bool literal_next_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

// All the ptys of a sandbox. It must outlive them.
class PtyTable {
 public:
  struct NewPty {
    std::shared_ptr<Pty> pty;
    UniqueFd master;
  };

  // `devpts` is the root of a devpts instance that nothing else uses.
  explicit PtyTable(UniqueFd devpts) : devpts_(std::move(devpts)) {}

  // It starts locked, as on Linux.
  Result<NewPty> Create(uid_t owner);
  std::vector<std::shared_ptr<Pty>> List() const;

 private:
  friend class Pty;

  Result<UniqueFd> OpenHost(const std::string& name) const;

  const UniqueFd devpts_;
  mutable absl::Mutex mutex_;
  std::map<unsigned, std::shared_ptr<Pty>> ptys_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kvmsbx
