#include "daemon/linux/dev/pty_files.h"

#include <termios.h>

#include <algorithm>

#include "daemon/linux/dev/pty.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr Nanos kDecisecond = 100 * kMillisecond;

// Ioctls give a number, and nearly always 0.
Result<int> Done(Result<> result) {
  TRY(result);
  return 0;
}

class PtyFile : public File {
 public:
  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override {
    GuestMemory& memory = task.memory();
    const GuestPtr<int> number(argument);
    switch (request) {
      case TIOCSCTTY:
        if (!readable() && !task.credentials().Can(CAP_SYS_ADMIN)) return Errno{EPERM};
        return Done(terminal().Acquire(task, static_cast<int>(argument) == 1));
      case TIOCNOTTY:
        if (is_master_) return Errno{ENOTTY};
        return Done(terminal().Release(task));
      case TIOCGPGRP:
        TRY(TerminalModes(host_fd()));  // EIO after a hangup.
        return Done(memory.Write(number, TRY(terminal().GetForeground(task, is_master_))));
      case TIOCGSID:
        return Done(memory.Write(number, TRY(terminal().GetSession(task, is_master_))));
      case TIOCSPGRP: {
        const Result<> allowed = terminal().CheckForeground(task, SIGTTOU);
        if (!allowed.ok()) return allowed.Is(EIO) ? Errno{ENOTTY} : allowed.error();
        return Done(terminal().SetForeground(task, TRY(memory.Read(number))));
      }
      case TIOCSWINSZ:
        return Done(pty_->Resize(host_fd(), TRY(memory.Read(GuestPtr<winsize>(argument)))));
      case TIOCSETD:
        return TRY(memory.Read(number)) == N_TTY ? Result<int>(0) : Errno{EINVAL};
      case TIOCSTI:
        return Errno{EIO};  // As Linux does without CONFIG_LEGACY_TIOCSTI.
      case TIOCCONS:
      case TIOCVHANGUP:
      case TIOCSLCKTRMIOS:
        return Errno{EPERM};
      default:
        return HostIoctl(task, request, argument);
    }
  }

 protected:
  PtyFile(int flags, UniqueFd host_fd, std::shared_ptr<Pty> pty, bool is_master)
      : File(flags, std::move(host_fd)), pty_(std::move(pty)), is_master_(is_master) {}

  Pty& pty() const { return *pty_; }
  Terminal& terminal() const { return *pty_->terminal(); }

 private:
  Result<int> HostIoctl(Task& task, unsigned request, GuestAddr argument) {
    const TerminalIoctl* known =
        std::find_if(std::begin(kHostTerminalIoctls), std::end(kHostTerminalIoctls),
                     [&](const TerminalIoctl& row) { return row.request == request; });
    if (known == std::end(kHostTerminalIoctls)) return Errno{ENOTTY};
    if (known->needs_foreground && !is_master_) TRY(terminal().CheckForeground(task, SIGTTOU));

    termios2 data = {};  // The largest argument.
    if (known->argument == TerminalIoctl::kIn) {
      TRY(task.memory().ReadBytes(argument, &data, known->size));
    }
    const Result<int> result =
        HostResult(known->argument == TerminalIoctl::kValue ? ioctl(host_fd(), request, argument)
                                                            : ioctl(host_fd(), request, &data));
    if (result.Is(EINTR)) return Errno::kRestartAlways;
    if (result.ok() && known->argument == TerminalIoctl::kOut) {
      TRY(task.memory().WriteBytes(argument, &data, known->size));
    }
    return result;
  }

  const std::shared_ptr<Pty> pty_;
  const bool is_master_;
};

class MasterFile final : public PtyFile {
 public:
  MasterFile(int flags, PtyTable::NewPty made)
      : PtyFile(flags, std::move(made.master), std::move(made.pty), true) {}
  ~MasterFile() override { pty().Close(); }

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override {
    return Retry(task, POLLIN, [&] { return ReadHost(buffer); });
  }

  Result<size_t> Write(Task& task, const IoBuffer& buffer) override {
    return RetryUntilAll(task, POLLOUT, buffer.size(), [&](size_t done) -> Result<size_t> {
      char bytes[kPageSize];
      const size_t size = TRY(buffer.Take(bytes, sizeof bytes, done));
      const Result<size_t> typed = pty().Type(host_fd(), {bytes, size});
      // With no slave left to make room, waiting would only spin on POLLHUP.
      return typed.Is(EAGAIN) && !nonblocking() && SlaveIsGone() ? Errno{EIO} : typed;
    });
  }

  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override {
    const int value = static_cast<int>(argument);
    switch (request) {
      case TIOCGPTPEER:
        return task.files().Add(task, TRY(OpenAt(task, AT_FDCWD, pty().path(), value)),
                                (value & O_CLOEXEC) != 0);
      case TIOCSIG:
        if (value != SIGINT && value != SIGQUIT && value != SIGTSTP) return Errno{EINVAL};
        terminal().SignalForeground(value);
        return 0;
      default:
        return PtyFile::Ioctl(task, request, argument);
    }
  }

  std::string Details() const override {
    return "tty-index:\t" + std::to_string(pty().index()) + "\n";
  }

 private:
  bool SlaveIsGone() const {
    pollfd master = {host_fd()};
    const timespec no_wait = {};
    return ppoll(&master, 1, &no_wait, nullptr) == 1;
  }
};

class SlaveFile final : public PtyFile {
 public:
  SlaveFile(int flags, UniqueFd host_fd, std::shared_ptr<Pty> pty)
      : PtyFile(flags, std::move(host_fd), std::move(pty), false) {}
  ~SlaveFile() override { pty().SlaveClosed(); }

  // The host fd never blocks, so waiting for VMIN and VTIME is done here.
  Result<size_t> Read(Task& task, const IoBuffer& buffer) override {
    TRY(terminal().CheckForeground(task, SIGTTIN));
    const auto attempt = [&] { return ReadHost(buffer); };
    if (nonblocking()) return attempt();
    const Result<termios2> modes = TerminalModes(host_fd());
    if (!modes.ok() || (modes->lflag & ICANON) || modes->cc[VMIN] == 1) {
      return Retry(task, POLLIN, attempt);
    }
    const Nanos timeout = modes->cc[VTIME] * kDecisecond;
    if (modes->cc[VMIN] > 1) return ReadAtLeast(task, buffer, modes->cc[VMIN], timeout);
    const Result<size_t> size = Retry(task, POLLIN, attempt, task.DeadlineAfter(timeout));
    return size.Is(EAGAIN) ? 0 : size;
  }

  Result<size_t> Write(Task& task, const IoBuffer& buffer) override {
    if (terminal().IsBackground(task) && (TRY(TerminalModes(host_fd())).lflag & TOSTOP)) {
      TRY(terminal().CheckForeground(task, SIGTTOU));
    }
    return RetryUntilAll(task, POLLOUT, buffer.size(),
                         [&](size_t done) { return WriteHost(buffer, done); });
  }

 private:
  // `gap`, unless 0, is how long to wait for each byte after the first.
  Result<size_t> ReadAtLeast(Task& task, const IoBuffer& buffer, size_t minimum, Nanos gap) {
    // Without a gap the host reports input only once VMIN bytes wait, which may be too many.
    constexpr Nanos kRecheck = 10 * kMillisecond;
    TRY(task.RequireOwnThread());
    size_t done = 0;
    while (done < std::min(minimum, buffer.size())) {
      Nanos wait = done > 0 ? gap : kForever;
      if (gap == 0 && (done > 0 || buffer.size() < minimum)) wait = kRecheck;
      const Result<size_t> size = Retry(
          task, POLLIN, [&] { return ReadHost(buffer, done); }, Deadline::After(wait));
      if (size.Is(EAGAIN) && gap == 0) continue;
      if (size.value_or(0) == 0) return done > 0 ? done : size;
      done += *size;
    }
    return done;
  }
};

}  // namespace

Result<std::shared_ptr<File>> OpenPtyMaster(Task& task, PtyTable& ptys, int flags) {
  return std::make_shared<MasterFile>(flags, TRY(ptys.Create(task.credentials().uid.filesystem)));
}

Result<std::shared_ptr<File>> OpenPtySlave(Task& task, const std::shared_ptr<Pty>& pty, int flags) {
  auto file = std::make_shared<SlaveFile>(flags, TRY(pty->OpenSlave()), pty);
  // It becomes the controlling terminal only of a session leader that has none.
  if (!(flags & O_NOCTTY) && file->readable()) (void)pty->terminal()->Acquire(task, false);
  return file;
}

Result<std::shared_ptr<File>> OpenControllingTerminal(Task& task, PtyTable& ptys, int flags) {
  const Terminal* terminal = nullptr;
  const std::vector<std::shared_ptr<Pty>> all = ptys.List();
  {
    absl::MutexLock lock(&tasks_mutex);
    terminal = Terminal::Of(task.process());
  }
  for (const std::shared_ptr<Pty>& pty : all) {
    if (pty->terminal().get() == terminal) return OpenPtySlave(task, pty, flags | O_NOCTTY);
  }
  return Errno{ENXIO};
}

}  // namespace kvmsbx
