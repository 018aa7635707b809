// Turns a processor exception into a resolved page fault, or into the signal that Linux would send.
#pragma once

#include "vcpu/vcpu.h"

namespace kvmsbx {

class Task;

void HandleException(Task& task, const vcpu::Exit& exit);

}  // namespace kvmsbx
