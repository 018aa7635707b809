#include "daemon/monitor/monitor.h"

#include <absl/strings/str_cat.h>

#include <set>
#include <thread>

#include "daemon/linux/dev/pty.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/net/network.h"
#include "daemon/linux/procfs/system_view.h"
#include "daemon/linux/task/task.h"
#include "daemon/monitor/rule_filter.h"
#include "daemon/monitor/transfer.h"
#include "policy/mistake.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

using internal::Command;

constexpr int kMaxTransfers = 64;
constexpr size_t kMaxHostName = 64;
constexpr Nanos kNanosPerMicro = 1000;

template <typename T>
absl::StatusOr<T> ToStatus(Result<T> result, absl::string_view what) {
  if (!result.ok())
    return absl::InternalError(
        absl::StrCat(what, ": ", strerror(static_cast<int>(result.error()))));
  return *std::move(result);
}

winsize ToWindow(const v1::TerminalSize& size) {
  return {static_cast<uint16_t>(size.rows()), static_cast<uint16_t>(size.columns())};
}

ViewEntry::Kind KindOf(const internal::ViewEntry& entry) {
  switch (entry.kind()) {
    case internal::ViewEntry::KIND_HOST:
    case internal::ViewEntry::KIND_SCRATCH:
      return ViewEntry::Kind::kHost;
    case internal::ViewEntry::KIND_SYMLINK:
      return ViewEntry::Kind::kSymlink;
    case internal::ViewEntry::KIND_CONTENT:
      return ViewEntry::Kind::kContent;
    default:
      return ViewEntry::Kind::kHidden;
  }
}

}  // namespace

Monitor::Monitor(UniqueFd devpts, Channel notices)
    : notifier_(std::move(notices)), ptys_(std::make_shared<PtyTable>(std::move(devpts))) {}

absl::StatusOr<Monitor*> Monitor::Create(KernelOptions options, UniqueFd devpts, Channel notices) {
  std::unique_ptr<Monitor> monitor(new Monitor(std::move(devpts), std::move(notices)));
  monitor->kernel_ = TRY_STATUS(Kernel::Create(std::move(options), *monitor));
  monitor->default_open_files_ = monitor->kernel_->max_open_files;
  monitor->system_entries_ = SystemEntries(monitor->ptys_);
  monitor->kernel_->vfs().write_limit_reached = [self = monitor.get()] {
    self->ReportLimit(v1::ExitStatus::REASON_WRITE_LIMIT);
  };
  std::thread(&Monitor::EndWhenAsked, monitor.get()).detach();
  return monitor.release();
}

absl::Status Monitor::Obey(const Command& command, std::vector<UniqueFd> fds,
                           internal::Answer& answer) {
  if (command.has_configure()) return Configure(command.configure(), std::move(fds));
  if (command.has_spawn()) return Spawn(command.spawn(), std::move(fds));
  if (command.has_transfer()) return Transfer(command.transfer(), std::move(fds.at(0)));
  if (command.has_signal()) Signal(command.signal());
  if (command.has_resize()) Resize(command.resize());
  if (command.has_inspect()) *answer.mutable_usage() = Usage();
  return absl::OkStatus();
}

absl::Status Monitor::Configure(const internal::Configure& configure, std::vector<UniqueFd> fds) {
  for (int i = 0; i < configure.new_mounts_size(); ++i) {
    mounts_[configure.new_mounts(i)] = std::make_shared<const UniqueFd>(std::move(fds.at(i)));
  }
  Mounts kept;
  std::vector<ViewEntry> entries = system_entries_;
  for (const internal::ViewEntry& given : configure.view()) {
    ViewEntry entry{.path = given.path(),
                    .kind = KindOf(given),
                    .writable = given.writable(),
                    .scratch = given.kind() == internal::ViewEntry::KIND_SCRATCH,
                    .text = given.text()};
    if (given.mount() != 0) entry.root = kept[given.mount()] = mounts_.at(given.mount());
    entries.push_back(std::move(entry));
  }
  mounts_ = std::move(kept);

  Mistakes mistakes;
  SyscallRules rules(configure.policy(), mistakes);
  absl::Status status = mistakes.status();
  const auto filter =
      rules.rules().empty() ? nullptr : std::make_shared<RuleFilter>(std::move(rules), notifier_);

  const absl::MutexLock lock(&view_mutex_);
  kernel_->WhilePaused([&] {
    status.Update(kernel_->vfs().Replace(std::move(entries)));
    CutRevokedMappings();
    if (started_) ReviewNetwork();
    kernel_->SetFilter(filter);
    SetLimits(configure);
    recent_denials_.Forget();
  });
  return status;
}

void Monitor::SetLimits(const internal::Configure& configure) {
  kernel_->memory_limit = configure.memory();
  kernel_->max_tasks = configure.tasks();
  kernel_->vfs().write_limit = configure.written();
  const rlim_t files = configure.open_files() != 0 ? configure.open_files() : default_open_files_;
  const rlim_t before = kernel_->max_open_files.exchange(files);
  const auto follow = [&](rlim_t limit) {
    return limit >= before ? files : std::min(limit, files);
  };
  const absl::MutexLock lock(&tasks_mutex);
  for (const auto& [pid, process] : kernel_->processes) {
    const rlimit old = process->GetLimit(RLIMIT_NOFILE);
    process->SetLimit(RLIMIT_NOFILE, {follow(old.rlim_cur), follow(old.rlim_max)});
  }
}

void Monitor::CutRevokedMappings() {
  std::set<std::shared_ptr<AddressSpace>> spaces;
  {
    const absl::MutexLock lock(&tasks_mutex);
    for (const auto& [tid, task] : kernel_->tasks) {
      if (task->resources().space) spaces.insert(task->resources().space);
    }
  }
  for (const auto& space : spaces) {
    space->Revoke([](const Mapping& mapping) { return mapping.file && mapping.file->revoked(); });
  }
}

absl::Status Monitor::Spawn(const internal::Spawn& spawn, std::vector<UniqueFd> stdio) {
  const absl::MutexLock launch_lock(&launch_mutex_);
  if (ended_) return absl::FailedPreconditionError("the sandbox is not running");
  if (spawn.process() == 0) PrepareForFirst(spawn);
  absl::StatusOr<Launched> launched = Launch(spawn, std::move(stdio));

  const absl::MutexLock lock(&processes_mutex_);
  internal::Notice::Exited exited;
  exited.set_process(spawn.process());
  if (!launched.ok()) {
    *exited.mutable_error() = ToProto(launched.status());
  } else if (const auto early = early_exits_.extract(launched->pid)) {
    exited.set_wait_status(early.mapped());
  } else {
    processes_[spawn.process()] = *std::move(launched);
    return absl::OkStatus();
  }
  Exited(std::move(exited));
  return absl::OkStatus();
}

void Monitor::PrepareForFirst(const internal::Spawn& spawn) {
  started_ = true;
  owner_ = spawn.user();
  kernel_->vfs().SetOwner(owner_.uid(), owner_.gid());
  if (spawn.learn()) {
    kernel_->vfs().SetObserver(
        [this](Vfs::Use use, std::string_view path) { ReportUse(use, path); });
  }
  const absl::MutexLock lock(&tasks_mutex);
  if (!spawn.host_name().empty()) kernel_->names.host = spawn.host_name().substr(0, kMaxHostName);
}

absl::StatusOr<Monitor::Launched> Monitor::Launch(const internal::Spawn& spawn,
                                                  std::vector<UniqueFd> stdio) {
  SpawnRequest request{.program = spawn.program(),
                       .arguments = {spawn.args().begin(), spawn.args().end()},
                       .environment = {spawn.env().begin(), spawn.env().end()},
                       .working_directory = spawn.cwd(),
                       .uid = spawn.user().uid(),
                       .gid = spawn.user().gid()};
  Launched launched;
  if (spawn.has_terminal()) {
    launched.terminal = TRY_STATUS(
        ToStatus(TerminalRelay::Start(*ptys_, request, std::move(stdio.at(0)),
                                      std::move(stdio.at(1)), ToWindow(spawn.terminal())),
                 "cannot make a terminal"));
  } else {
    for (size_t fd = 0; fd < request.stdio.size(); ++fd) {
      request.stdio[fd] = TRY_STATUS(ToStatus(AdoptHostFd(std::move(stdio.at(fd))), "stdio"));
    }
  }
  if (spawn.merge_output()) request.stdio[STDERR_FILENO] = request.stdio[STDOUT_FILENO];
  launched.pid = TRY_STATUS(kernel_->Spawn(std::move(request)));
  return launched;
}

void Monitor::Signal(const internal::Signal& signal) {
  pid_t pid = 0;
  {
    const absl::MutexLock lock(&processes_mutex_);
    const auto it = processes_.find(signal.process());
    if (it == processes_.end()) return;
    pid = it->second.pid;
  }
  // It leads a session, so it cannot have left its group.
  (void)kernel_->Signal(signal.group() ? -pid : pid, signal.signal());
}

void Monitor::Resize(const internal::Resize& resize) {
  const absl::MutexLock lock(&processes_mutex_);
  const auto it = processes_.find(resize.process());
  if (it != processes_.end() && it->second.terminal) {
    it->second.terminal->Resize(ToWindow(resize.size()));
  }
}

absl::Status Monitor::Transfer(const internal::Transfer& transfer, UniqueFd socket) {
  if (transfers_ >= kMaxTransfers) return absl::ResourceExhaustedError("too many copies at once");
  ++transfers_;
  std::thread([this, transfer, peer = Channel(std::move(socket))] {
    ServeTransfer(*kernel_, view_mutex_, owner_, transfer, peer);
    --transfers_;
  }).detach();
  return absl::OkStatus();
}

void Monitor::ProcessExited(pid_t pid, int wait_status) {
  const absl::MutexLock lock(&processes_mutex_);
  const auto it = std::find_if(processes_.begin(), processes_.end(),
                               [&](const auto& entry) { return entry.second.pid == pid; });
  if (it == processes_.end()) {
    early_exits_[pid] = wait_status;
    return;
  }
  internal::Notice::Exited exited;
  exited.set_process(it->first);
  exited.set_wait_status(wait_status);
  processes_.erase(it);
  Exited(std::move(exited));
}

void Monitor::Exited(internal::Notice::Exited exited) {
  if (exited.process() == 0) {
    first_exit_ = std::move(exited);
    return notifier_.Stop();
  }
  internal::Notice notice;
  *notice.mutable_exited() = std::move(exited);
  notifier_.Send(notice);
}

void Monitor::EndWhenAsked() {
  notifier_.AwaitStop();
  {
    const absl::MutexLock launch_lock(&launch_mutex_);
    ended_ = true;
  }
  kernel_->KillAll();
  internal::Notice notice;
  {
    const absl::MutexLock lock(&processes_mutex_);
    processes_mutex_.Await(absl::Condition(
        +[](decltype(processes_)* left) { return left->empty(); }, &processes_));
    *notice.mutable_exited() = first_exit_;
  }
  *notice.mutable_exited()->mutable_usage() = Usage();
  notifier_.Send(notice);
}

void Monitor::LimitReached(Limit limit) {
  ReportLimit(limit == Limit::kTasks ? v1::ExitStatus::REASON_TASK_LIMIT
                                     : v1::ExitStatus::REASON_MEMORY_LIMIT);
}

void Monitor::ReportLimit(v1::ExitStatus::Reason reason) {
  if (at_limit_.exchange(true)) return;
  internal::Notice notice;
  notice.set_limit(reason);
  notifier_.Send(notice);
  notifier_.Stop();
}

void Monitor::Denied(const Task&, std::string_view operation, std::string_view subject) {
  if (!recent_denials_.Admit(operation, subject)) return;
  internal::Notice notice;
  notice.mutable_denied()->set_operation(std::string(operation));
  notice.mutable_denied()->set_subject(std::string(subject));
  notifier_.Send(notice);
}

void Monitor::ReportUse(Vfs::Use use, std::string_view path) {
  const char kind = static_cast<char>(use);
  if (!recent_uses_.Admit({&kind, 1}, path)) return;
  using Used = internal::Notice::Used;
  internal::Notice notice;
  notice.mutable_used()->set_use(use == Vfs::Use::kWrite  ? Used::USE_WRITE
                                 : use == Vfs::Use::kRead ? Used::USE_READ
                                                          : Used::USE_LOOKUP);
  notice.mutable_used()->set_path(std::string(path));
  notifier_.Send(notice);
}

v1::Usage Monitor::Usage() const {
  v1::Usage usage;
  const ResourceUsage total = kernel_->TotalUsage();
  usage.set_cpu_time_us((total.user_time + total.system_time) / kNanosPerMicro);
  usage.set_peak_memory_bytes(total.peak_resident_bytes);
  usage.set_written_bytes(kernel_->vfs().bytes_written);
  for (size_t number = 0; number < kSyscallCount; ++number) {
    if (const uint64_t count = kernel_->counts().by_number[number]; count != 0) {
      const char* name = SyscallTable()[number].name;
      (*usage.mutable_syscalls())[name != nullptr ? name : SyscallName(number)] = count;
    }
  }
  const absl::MutexLock lock(&tasks_mutex);
  usage.set_tasks(kernel_->tasks.size());
  return usage;
}

}  // namespace kvmsbx
