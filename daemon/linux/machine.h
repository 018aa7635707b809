// The virtual machine, and the pools that all of the sandbox's processes draw on.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "base/unique_fd.h"
#include "daemon/linux/memory/frame_pool.h"
#include "daemon/linux/memory/leaf_cache.h"
#include "daemon/linux/memory/mapped_file.h"
#include "daemon/linux/task/mailbox.h"
#include "daemon/linux/task/pause.h"
#include "daemon/linux/task/scheduler.h"
#include "vcpu/vm.h"

namespace kvmsbx {

class Machine {
 public:
  static absl::StatusOr<std::unique_ptr<Machine>> Create(int kvm_fd, bool use_mailbox);

  vcpu::Vm& vm() const { return *vm_; }
  FramePool& frames() { return frames_; }
  MappedFiles& mapped_files() { return mapped_files_; }
  LeafCache& leaves() { return leaves_; }
  Scheduler& scheduler() { return scheduler_; }
  Mailbox& mailbox() { return mailbox_; }
  Pause& pause() { return pause_; }
  // A file that holds the vDSO.
  int vdso_fd() const { return vdso_.get(); }

 private:
  explicit Machine(std::unique_ptr<vcpu::Vm> vm);

  const std::unique_ptr<vcpu::Vm> vm_;
  FramePool frames_;
  MappedFiles mapped_files_;
  LeafCache leaves_;
  Scheduler scheduler_;
  Mailbox mailbox_;
  Pause pause_;
  UniqueFd vdso_;
};

}  // namespace kvmsbx
