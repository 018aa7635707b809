// The two sides of a pty, as a guest opens them.
#pragma once

#include <memory>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class Pty;
class PtyTable;

// /dev/ptmx, /dev/pts/N and /dev/tty.
Result<std::shared_ptr<File>> OpenPtyMaster(Task& task, PtyTable& ptys, int flags);
Result<std::shared_ptr<File>> OpenPtySlave(Task& task, const std::shared_ptr<Pty>& pty, int flags);
Result<std::shared_ptr<File>> OpenControllingTerminal(Task& task, PtyTable& ptys, int flags);

}  // namespace kvmsbx
