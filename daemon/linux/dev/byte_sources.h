// Endless sources of bytes. Each stops short at a bad page or, in a long read, at a signal.
#pragma once

#include "daemon/linux/fs/io_buffer.h"

namespace kvmsbx {

class Task;

Result<size_t> FillRandom(Task& task, const IoBuffer& buffer);
Result<size_t> FillZeros(Task& task, const IoBuffer& buffer);

}  // namespace kvmsbx
