#include "daemon/linux/dev/pty.h"

#include <fcntl.h>
#include <linux/major.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <termios.h>

#include <cstring>

namespace kvmsbx {
namespace {

constexpr gid_t kTtyGroup = 5;
constexpr mode_t kSlavePermissions = 0620;

}  // namespace

Result<termios2> TerminalModes(int host_fd) {
  termios2 modes;
  TRY(HostResult(ioctl(host_fd, TCGETS2, &modes)));
  return modes;
}

Pty::Pty(PtyTable& table, unsigned index, Attributes attributes)
    : table_(table),
      index_(index),
      terminal_(std::make_shared<Terminal>(makedev(UNIX98_PTY_SLAVE_MAJOR, index))),
      attributes_(attributes) {}

Pty::Attributes Pty::attributes() const {
  absl::MutexLock lock(&mutex_);
  return attributes_;
}

void Pty::SetAttributes(Attributes next) {
  constexpr uint32_t kKeep = ~uint32_t{0};
  absl::MutexLock lock(&mutex_);
  if (next.permissions != kKeep) attributes_.permissions = next.permissions & ~S_IFMT;
  if (next.uid != kKeep) attributes_.uid = next.uid;
  if (next.gid != kKeep) attributes_.gid = next.gid;
}

Result<UniqueFd> Pty::OpenSlave() {
  absl::MutexLock lock(&mutex_);
  if (closed_) return Errno{EIO};  // The number may be another pty's by now.
  UniqueFd slave = TRY(table_.OpenHost(std::to_string(index_)));
  ++open_slaves_;
  return slave;
}

void Pty::SlaveClosed() {
  absl::MutexLock lock(&mutex_);
  --open_slaves_;
}

// Follows n_tty_receive_char_special in Linux. Gives 0 for an ordinary byte.
int Pty::SignalFor(const termios2& modes, unsigned char byte) {
  const bool edits = (modes.lflag & ICANON) && (modes.lflag & IEXTEN);
  if (std::exchange(literal_next_, false) && edits) return 0;
  if (modes.iflag & ISTRIP) byte &= 0x7f;
  if (byte == _POSIX_VDISABLE || (modes.lflag & EXTPROC)) return 0;
  if ((modes.iflag & IXON) && (byte == modes.cc[VSTART] || byte == modes.cc[VSTOP])) return 0;
  if (modes.lflag & ISIG) {
    if (byte == modes.cc[VINTR]) return SIGINT;
    if (byte == modes.cc[VQUIT]) return SIGQUIT;
    if (byte == modes.cc[VSUSP]) return SIGTSTP;
  }
  literal_next_ = edits && byte == modes.cc[VLNEXT];
  return 0;
}

// The host handles input a moment after the write. Its flush and its "^C" must come before whatever
// a program prints in answer to the signal, and polling the slave waits for them.
void Pty::AwaitLineDiscipline() {
  if (open_slaves_ == 0) return;  // Opening and closing one would hang up the master.
  const Result<UniqueFd> slave = table_.OpenHost(std::to_string(index_));
  if (!slave.ok()) return;
  pollfd input = {slave->get(), POLLIN};
  const timespec no_wait = {};
  ppoll(&input, 1, &no_wait, nullptr);
}

Result<size_t> Pty::Type(int master_fd, std::string_view bytes) {
  absl::MutexLock lock(&mutex_);
  const termios2 modes = TRY(TerminalModes(master_fd));
  const size_t written = TRY(HostResult(write(master_fd, bytes.data(), bytes.size())));
  SignalSet signals = 0;
  for (const char byte : bytes.substr(0, written)) {
    if (const int signal = SignalFor(modes, byte)) signals |= SignalBit(signal);
  }
  if (signals != 0) AwaitLineDiscipline();
  for (const int signal : {SIGINT, SIGQUIT, SIGTSTP}) {
    if (signals & SignalBit(signal)) terminal_->SignalForeground(signal);
  }
  return written;
}

Result<> Pty::Resize(int host_fd, const winsize& size) {
  absl::MutexLock lock(&mutex_);
  if (closed_) return Errno{EIO};
  winsize old;
  TRY(HostResult(ioctl(host_fd, TIOCGWINSZ, &old)));
  if (memcmp(&old, &size, sizeof size) == 0) return {};
  TRY(HostResult(ioctl(host_fd, TIOCSWINSZ, &size)));
  terminal_->SignalForeground(SIGWINCH);
  return {};
}

void Pty::Close() {
  absl::MutexLock lock(&mutex_);
  closed_ = true;
  terminal_->HangUp();
  absl::MutexLock table_lock(&table_.mutex_);
  table_.ptys_.erase(index_);
}

Result<UniqueFd> PtyTable::OpenHost(const std::string& name) const {
  return HostFd(openat(devpts_.get(), name.c_str(), O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
}

Result<PtyTable::NewPty> PtyTable::Create(uid_t owner) {
  UniqueFd master = TRY(OpenHost("ptmx"));
  unsigned index = 0;
  TRY(HostResult(ioctl(master.get(), TIOCGPTN, &index)));
  auto pty =
      std::make_shared<Pty>(*this, index, Pty::Attributes{kSlavePermissions, owner, kTtyGroup});
  absl::MutexLock lock(&mutex_);
  ptys_[index] = pty;
  return NewPty{std::move(pty), std::move(master)};
}

std::vector<std::shared_ptr<Pty>> PtyTable::List() const {
  absl::MutexLock lock(&mutex_);
  std::vector<std::shared_ptr<Pty>> ptys;
  ptys.reserve(ptys_.size());
  for (const auto& [index, pty] : ptys_) ptys.push_back(pty);
  return ptys;
}

}  // namespace kvmsbx
