// A terminal for a program that is started from outside, driven through a pair of pipes.
#pragma once

#include <sys/ioctl.h>

#include <memory>

#include "base/unique_fd.h"

namespace kvmsbx {

class PtyTable;
struct SpawnRequest;

class TerminalRelay {
 public:
  // Makes a pty, and has `request` take it as stdio and controlling terminal. What arrives on
  // `input` is typed, and its end is typed as an end of file. The screen's bytes go to `output`;
  // when that is no longer read, the terminal hangs up.
  static Result<std::unique_ptr<TerminalRelay>> Start(PtyTable& ptys, SpawnRequest& request,
                                                      UniqueFd input, UniqueFd output,
                                                      const winsize& size);
  // Does not block. What has been printed is still delivered; then the terminal hangs up and both
  // pipes are closed.
  ~TerminalRelay();

  void Resize(const winsize& size);

 private:
  class Pump;

  explicit TerminalRelay(std::shared_ptr<Pump> pump) : pump_(std::move(pump)) {}

  const std::shared_ptr<Pump> pump_;
};

}  // namespace kvmsbx
