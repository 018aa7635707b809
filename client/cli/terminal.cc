#include "client/cli/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <csignal>

namespace kvmsbx {
namespace {

termios Raw(termios settings) {
  cfmakeraw(&settings);
  return settings;
}

// Runs in the child of a process with threads, so it makes only system calls.
[[noreturn]] void Guard(int parent, const termios& saved) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  dup2(parent, STDOUT_FILENO);
  close_range(STDERR_FILENO, ~0U, 0);
  char byte;
  termios now;
  // A shell that has taken the terminal back may have its own settings in force by now.
  if (read(STDOUT_FILENO, &byte, 1) == 0 && tcgetattr(STDIN_FILENO, &now) == 0 &&
      now.c_oflag == Raw(saved).c_oflag) {
    tcsetattr(STDIN_FILENO, TCSANOW, &saved);
  }
  _exit(0);
}

}  // namespace

bool OnTerminal() {
  if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !isatty(STDERR_FILENO)) return false;
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

v1::TerminalSize TerminalSize() {
  winsize window{};
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && ioctl(fd, TIOCGWINSZ, &window) != 0;) ++fd;
  v1::TerminalSize size;
  size.set_rows(window.ws_row != 0 ? window.ws_row : 24);
  size.set_columns(window.ws_col != 0 ? window.ws_col : 80);
  return size;
}

RawMode::RawMode() {
  int ends[2];
  if (tcgetattr(STDIN_FILENO, &saved_) != 0 || pipe2(ends, O_CLOEXEC) != 0) return;
  const UniqueFd theirs(ends[0]);
  guardian_.Reset(ends[1]);
  const pid_t child = _Fork();
  if (child == 0) Guard(theirs.get(), saved_);
  if (child > 0) setpgid(child, child);  // Killing the whole job spares it.
  Resume();
}

RawMode::~RawMode() {
  Suspend();
  if (guardian_.valid()) write(guardian_.get(), "", 1);
}

void RawMode::Suspend() const {
  if (guardian_.valid()) tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
}

void RawMode::Resume() const {
  const termios raw = Raw(saved_);
  if (guardian_.valid()) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

}  // namespace kvmsbx
