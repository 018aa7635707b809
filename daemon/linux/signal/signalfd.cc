#include "daemon/linux/signal/signalfd.h"

#include <absl/strings/str_format.h>
#include <sys/signalfd.h>

#include "daemon/linux/kernel.h"
#include "daemon/linux/signal/delivery.h"

namespace kvmsbx {
namespace {

std::vector<SignalFile*>& AllFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  static auto* files = new std::vector<SignalFile*>;
  return *files;
}

signalfd_siginfo Describe(const siginfo_t& info) {
  signalfd_siginfo out = {.ssi_signo = static_cast<uint32_t>(info.si_signo),
                          .ssi_errno = info.si_errno,
                          .ssi_code = info.si_code};
  const bool from_kernel = info.si_code > 0 && info.si_code < SI_KERNEL;
  if (info.si_code == SI_TIMER) {
    out.ssi_tid = static_cast<uint32_t>(info.si_timerid);
    out.ssi_overrun = static_cast<uint32_t>(info.si_overrun);
  } else if (from_kernel && info.si_signo != SIGCHLD) {
    out.ssi_band = static_cast<uint32_t>(info.si_band);
    out.ssi_fd = info.si_fd;
  } else {
    out.ssi_pid = static_cast<uint32_t>(info.si_pid);
    out.ssi_uid = info.si_uid;
  }
  if (info.si_code < 0) {
    out.ssi_int = info.si_int;
    out.ssi_ptr = reinterpret_cast<uintptr_t>(info.si_ptr);
  } else if (from_kernel && info.si_signo == SIGCHLD) {
    out.ssi_status = info.si_status;
    out.ssi_utime = static_cast<uint64_t>(info.si_utime);
    out.ssi_stime = static_cast<uint64_t>(info.si_stime);
  }
  return out;
}

}  // namespace

SignalFile::SignalFile(int flags, UniqueFd flag)
    : FlaggedFile("[signalfd]", O_RDWR | flags, std::move(flag)),
      created_(*ClockNow(CLOCK_BOOTTIME)) {
  absl::MutexLock lock(&tasks_mutex);
  AllFiles().push_back(this);
}

SignalFile::~SignalFile() {
  absl::MutexLock lock(&tasks_mutex);
  std::erase(AllFiles(), this);
}

bool SignalFile::Serves(const Process& process) const {
  if (process.pid() == user_) return true;
  return !process.has_executed && process.start_time() >= created_ && process.parent != nullptr &&
         (process.parent->pid() == 1 || Serves(*process.parent));
}

void SignalFile::Refresh(Kernel& kernel) {
  SignalSet pending = 0;
  for (const auto& [pid, process] : kernel.processes) {
    if (process->tasks.empty() || !Serves(*process)) continue;
    pending |= process->signals.pending();
    for (const Task* task : process->tasks) pending |= task->signals.pending();
  }
  SetReadable((pending & mask_) != 0);
}

void SignalFile::SetMask(Task& task, SignalSet mask) {
  absl::MutexLock lock(&tasks_mutex);
  mask_ = mask & ~kUnblockable;
  user_ = task.pid();
  Refresh(task.kernel());
}

void SignalFile::NoteArrival(Process& process, int signal) {
  for (SignalFile* file : AllFiles()) {
    if ((file->mask_ & SignalBit(signal)) != 0 && file->Serves(process)) file->SetReadable(true);
  }
}

void SignalFile::NoteDeparture(Process& process, int signal) {
  for (SignalFile* file : AllFiles()) {
    if ((file->mask_ & SignalBit(signal)) != 0 && file->Serves(process)) {
      file->Refresh(process.kernel());
    }
  }
}

Result<size_t> SignalFile::Read(Task& task, const IoBuffer& buffer) {
  if (buffer.size() < sizeof(signalfd_siginfo)) return Errno{EINVAL};
  {
    absl::MutexLock lock(&tasks_mutex);
    if (!Serves(task.process())) user_ = task.pid();
    Refresh(task.kernel());
  }
  size_t done = 0;
  for (; buffer.size() - done >= sizeof(signalfd_siginfo); done += sizeof(signalfd_siginfo)) {
    const bool wait = done == 0 && !nonblocking();
    const Result<siginfo_t> info = AwaitSignal(task, mask_, wait ? Deadline{} : Deadline{0});
    if (!info.ok() && done > 0) break;
    if (!info.ok()) return wait ? info.error() : Errno{EAGAIN};
    const signalfd_siginfo record = Describe(*info);
    TRY(buffer.Fill(&record, sizeof record, done));
  }
  return done;
}

std::string SignalFile::Details() const {
  return absl::StrFormat("sigmask:\t%016x\n", mask_.load());
}

}  // namespace kvmsbx
