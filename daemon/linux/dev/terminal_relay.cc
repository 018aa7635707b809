#include "daemon/linux/dev/terminal_relay.h"

#include <sys/eventfd.h>
#include <termios.h>

#include <thread>

#include "daemon/linux/dev/pty.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kChunk = 4096;
// More than a pty holds. The bound is for a background process that never stops printing.
constexpr size_t kMaxFinalOutput = 256 << 10;

Result<std::string> ReadSome(int fd) {
  std::string bytes(kChunk, '\0');
  bytes.resize(TRY(HostResult(read(fd, bytes.data(), bytes.size()))));
  return bytes;
}

bool WouldBlock(Errno error) { return error == Errno{EAGAIN} || error == Errno{EINTR}; }

}  // namespace

class TerminalRelay::Pump {
 public:
  Pump(PtyTable::NewPty made, UniqueFd input, UniqueFd output, UniqueFd finish)
      : pty_(std::move(made.pty)),
        master_fd_(made.master.get()),
        master_(std::move(made.master)),
        input_(std::move(input)),
        output_(std::move(output)),
        finish_(std::move(finish)) {}

  Pty& pty() const { return *pty_; }
  void Finish() { eventfd_write(finish_.get(), 1); }
  // Once the pty is closed, it no longer uses the fd.
  Result<> Resize(const winsize& size) { return pty_->Resize(master_fd_, size); }

  Result<> Prepare(const winsize& size) {
    const int locked = 0;
    TRY(HostResult(ioctl(master_fd_, TIOCSPTLCK, &locked)));
    termios2 modes = TRY(TerminalModes(master_fd_));
    modes.iflag |= IUTF8;
    TRY(HostResult(ioctl(master_fd_, TCSETS2, &modes)));
    slave_ = TRY(pty_->OpenSlave());
    return Resize(size);
  }

  // Each direction holds one chunk at most, and neither ever waits for the other.
  void Run() {
    while (ShowOutput() && !(finishing_ && screen_.empty())) {
      TypeInput();
      Wait();
    }
    pty_->Close();
    for (UniqueFd* fd : {&master_, &slave_, &input_, &output_}) fd->Reset();
  }

 private:
  // False if nobody reads the output.
  bool ShowOutput() {
    do {
      if (screen_.empty() && final_output_ < kMaxFinalOutput) {
        screen_ = ReadSome(master_fd_).value_or("");
        if (finishing_) final_output_ += screen_.size();
      }
      if (screen_.empty()) break;
      const Result<ssize_t> sent = HostResult(write(output_.get(), screen_.data(), screen_.size()));
      if (!sent.ok()) return WouldBlock(sent.error());
      screen_.erase(0, *sent);
    } while (finishing_);
    return true;
  }

  void TypeInput() {
    if (keys_.empty() && input_.valid()) {
      const Result<std::string> read = ReadSome(input_.get());
      if (WouldBlock(read.error())) return;
      keys_ = read.value_or("");
      if (keys_.empty()) {
        input_.Reset();
        keys_ = EndOfFile();
      } else {
        mid_line_ = keys_.back() != '\n' && keys_.back() != '\r';
      }
    }
    if (!keys_.empty()) keys_.erase(0, pty_->Type(master_fd_, keys_).value_or(0));
  }

  // In the middle of a line, the first such character only ends the line.
  std::string EndOfFile() const {
    const Result<termios2> modes = TerminalModes(master_fd_);
    if (!modes.ok() || modes->cc[VEOF] == _POSIX_VDISABLE) return "";
    const size_t count = mid_line_ && (modes->lflag & ICANON) ? 2 : 1;
    std::string keys(count, static_cast<char>(modes->cc[VEOF]));
    return keys;
  }

  void Wait() {
    pollfd fds[] = {
        {finishing_ ? -1 : finish_.get(), POLLIN},
        screen_.empty() ? pollfd{master_fd_, POLLIN} : pollfd{output_.get(), POLLOUT},
        keys_.empty() ? pollfd{input_.get(), POLLIN} : pollfd{master_fd_, POLLOUT},
    };
    ppoll(fds, std::size(fds), nullptr, nullptr);
    if (fds[0].revents != 0) finishing_ = true;
  }

  const std::shared_ptr<Pty> pty_;
  const int master_fd_;
  UniqueFd master_;
  UniqueFd slave_;  // Keeps the master from hanging up between two opens by the guest.
  UniqueFd input_, output_;
  const UniqueFd finish_;  // An eventfd.
  std::string screen_, keys_;
  size_t final_output_ = 0;
  bool mid_line_ = false;
  bool finishing_ = false;
};

Result<std::unique_ptr<TerminalRelay>> TerminalRelay::Start(PtyTable& ptys, SpawnRequest& request,
                                                            UniqueFd input, UniqueFd output,
                                                            const winsize& size) {
  for (const UniqueFd* end : {&input, &output}) {
    TRY(HostResult(fcntl(end->get(), F_SETFL, O_NONBLOCK)));
  }
  UniqueFd finish = TRY(HostFd(eventfd(0, EFD_CLOEXEC)));
  PtyTable::NewPty made = TRY(ptys.Create(request.uid));
  const auto pump = std::make_shared<Pump>(std::move(made), std::move(input), std::move(output),
                                           std::move(finish));
  if (const Result<> ready = pump->Prepare(size); !ready.ok()) {
    pump->pty().Close();
    return ready.error();
  }

  request.prepare = [path = pump->pty().path()](Task& task) -> Result<> {
    const std::shared_ptr<File> slave = TRY(OpenAt(task, AT_FDCWD, path, O_RDWR));
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
      TRY(task.files().Install(fd, slave, false));
    }
    return {};
  };
  std::thread([pump] { pump->Run(); }).detach();
  return std::unique_ptr<TerminalRelay>(new TerminalRelay(pump));
}

TerminalRelay::~TerminalRelay() { pump_->Finish(); }

// It fails only once the terminal has hung up, and then its size no longer matters.
void TerminalRelay::Resize(const winsize& size) { (void)pump_->Resize(size); }

}  // namespace kvmsbx
