// The caller's terminal, while a sandbox's own stands in for it.
#pragma once

#include <termios.h>

#include "base/unique_fd.h"
#include "proto/process.pb.h"

namespace kvmsbx {

// Whether stdin, stdout and stderr are all a terminal that this process may use now.
bool OnTerminal();

// 24 by 80 if there is none.
v1::TerminalSize TerminalSize();

// Keeps stdin in raw mode, if it is a terminal. It is restored however this process ends: a child
// stays behind for the ends that cannot be caught.
class RawMode {
 public:
  RawMode();
  ~RawMode();

  // For the time that this process is stopped.
  void Suspend() const;
  void Resume() const;

 private:
  termios saved_{};
  UniqueFd guardian_;  // Valid if stdin is a terminal. A byte on it sends the child home.
};

}  // namespace kvmsbx
