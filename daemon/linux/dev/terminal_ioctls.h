// The terminal ioctls that reach the host's ptys. None of them names a process or injects input.
#pragma once

#include <asm/ioctls.h>

#include <cstddef>
#include <cstdint>

namespace kvmsbx {

// The kernel's struct termios2, whose header cannot be included beside <termios.h>. Its struct
// termios is the same without the speeds.
struct termios2 {
  uint32_t iflag, oflag, cflag, lflag;
  uint8_t line;
  uint8_t cc[19];
  uint32_t ispeed, ospeed;
};

struct TerminalIoctl {
  enum Argument { kValue, kIn, kOut };

  unsigned request;
  Argument argument = kValue;
  size_t size = 0;
  bool needs_foreground = false;
};

inline constexpr size_t kTermiosSize = offsetof(termios2, ispeed);
inline constexpr size_t kTermioSize = 18;
inline constexpr size_t kWindowSize = 8;

inline constexpr TerminalIoctl kHostTerminalIoctls[] = {
    {TCGETS, TerminalIoctl::kOut, kTermiosSize},
    {TCSETS, TerminalIoctl::kIn, kTermiosSize, true},
    {TCSETSW, TerminalIoctl::kIn, kTermiosSize, true},
    {TCSETSF, TerminalIoctl::kIn, kTermiosSize, true},
    {TCGETS2, TerminalIoctl::kOut, sizeof(termios2)},
    {TCSETS2, TerminalIoctl::kIn, sizeof(termios2), true},
    {TCSETSW2, TerminalIoctl::kIn, sizeof(termios2), true},
    {TCSETSF2, TerminalIoctl::kIn, sizeof(termios2), true},
    {TCGETA, TerminalIoctl::kOut, kTermioSize},
    {TCSETA, TerminalIoctl::kIn, kTermioSize, true},
    {TCSETAW, TerminalIoctl::kIn, kTermioSize, true},
    {TCSETAF, TerminalIoctl::kIn, kTermioSize, true},
    {TCSBRK, TerminalIoctl::kValue, 0, true},
    {TCSBRKP, TerminalIoctl::kValue, 0, true},
    {TIOCSBRK, TerminalIoctl::kValue, 0, true},
    {TIOCCBRK, TerminalIoctl::kValue, 0, true},
    {TCXONC, TerminalIoctl::kValue, 0, true},
    {TCFLSH, TerminalIoctl::kValue, 0, true},
    {TIOCGWINSZ, TerminalIoctl::kOut, kWindowSize},
    {TIOCSWINSZ, TerminalIoctl::kIn, kWindowSize},
    {FIONREAD, TerminalIoctl::kOut, sizeof(int)},
    {TIOCOUTQ, TerminalIoctl::kOut, sizeof(int)},
    {TIOCGETD, TerminalIoctl::kOut, sizeof(int)},
    {TIOCEXCL},
    {TIOCNXCL},
    {TIOCGEXCL, TerminalIoctl::kOut, sizeof(int)},
    {TIOCGDEV, TerminalIoctl::kOut, sizeof(int)},
    {TIOCGPTN, TerminalIoctl::kOut, sizeof(int)},
    {TIOCSPTLCK, TerminalIoctl::kIn, sizeof(int)},
    {TIOCGPTLCK, TerminalIoctl::kOut, sizeof(int)},
    {TIOCPKT, TerminalIoctl::kIn, sizeof(int)},
    {TIOCGPKT, TerminalIoctl::kOut, sizeof(int)},
};

}  // namespace kvmsbx
