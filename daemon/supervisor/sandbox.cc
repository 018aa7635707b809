#include "daemon/supervisor/sandbox.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/socket.h>

#include <thread>

#include "daemon/supervisor/explain.h"
#include "daemon/supervisor/launch.h"

namespace kvmsbx {
namespace {

using v1::ExitStatus;

// Large enough for few wake-ups, and small enough that the kernel's budget for an ordinary user's
// pipes covers a hundred sandboxes.
constexpr int kPipeBytes = 256 << 10;
// A monitor that has not ended its guests by then is killed.
constexpr absl::Duration kStopPatience = absl::Seconds(3);
constexpr absl::Duration kDrainPatience = absl::Seconds(1);
// Execs that run, together with those whose status is kept.
constexpr size_t kMaxProcesses = 1024;

absl::Status NotRunning() { return absl::FailedPreconditionError("the sandbox is not running"); }

// A monitor names calls, and names go to users.
void DropOddCalls(v1::Usage& usage) {
  auto& calls = *usage.mutable_syscalls();
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const bool odd = std::any_of(calls.begin(), calls.end(), [&](const auto& call) {
    return call.first.size() > 64 || !std::all_of(call.first.begin(), call.first.end(), plain);
  });
  if (odd || calls.size() > kSyscallNumbers) calls.clear();
}

}  // namespace

absl::StatusOr<Sandbox*> Sandbox::WarmUp() {
  auto identity = std::make_unique<Identity>(TRY_STATUS(Identity::EnterNamespaces()));
  auto monitor = TRY_STATUS(MonitorProcess::Start(*identity));
  const Mounter mounter = TRY_STATUS(Mounter::Create(*identity));
  // Most grants under root are root's.
  if (identity->separate()) RETURN_IF_ERROR(identity->IdMapping(0, 0).status());
  auto cgroup = TRY_STATUS(Cgroup::Enclose(monitor->pid()));
  auto* sandbox = new Sandbox(std::move(identity), std::move(monitor), mounter, std::move(cgroup));
  if (const absl::Status status = sandbox->enforcer_.WarmUp(); !status.ok()) {
    sandbox->Destroy();
    return status;
  }
  std::thread(&Sandbox::ReadNotices, sandbox).detach();
  return sandbox;
}

Sandbox::Sandbox(std::unique_ptr<Identity> identity, std::unique_ptr<MonitorProcess> monitor,
                 Mounter mounter, std::unique_ptr<Cgroup> cgroup)
    : identity_(std::move(identity)),
      monitor_(std::move(monitor)),
      cgroup_(std::move(cgroup)),
      output_(changes_, [this] { StopAtLimit(ExitStatus::REASON_OUTPUT_LIMIT); }),
      enforcer_(*monitor_, mounter, cgroup_.get(), events_),
      watchdog_(*monitor_, cgroup_ == nullptr,
                [this](ExitStatus::Reason reason) { StopAtLimit(reason); }) {}

absl::StatusOr<Sandbox::Launched> Sandbox::Start(const internal::Start& start) {
  const absl::MutexLock launch_lock(&launch_mutex_);
  if (std::exchange(used_, true)) return absl::FailedPreconditionError("already started");
  RETURN_IF_ERROR(CheckProcessSpec(start.process()));
  RETURN_IF_ERROR(enforcer_.Start(start));
  const auto regime = enforcer_.regime();
  first_ = FirstSpawn(start.process(), regime->view);
  first_.set_host_name(start.name());
  first_.set_learn(start.learn());
  {
    const absl::MutexLock lock(&mutex_);
    started_ = absl::Now();
    processes_[0] = {};
  }
  events_.Add(v1::Event::KIND_STARTED);
  output_.SetLimit(regime->policy->limits.output);
  watchdog_.SetLimits(regime->policy->limits);
  auto launched = Launch(first_, start.detached());
  if (!launched.ok()) End(Ending(ExitStatus::REASON_FAILED, launched.status().ToString()), {});
  return launched;
}

absl::StatusOr<Sandbox::Launched> Sandbox::Exec(const v1::ProcessSpec& spec) {
  RETURN_IF_ERROR(CheckProcessSpec(spec));
  const absl::MutexLock launch_lock(&launch_mutex_);
  RETURN_IF_ERROR(CheckRunning());
  const uint32_t process = ++last_process_;
  {
    const absl::MutexLock lock(&mutex_);
    if (processes_.size() > kMaxProcesses) {
      const auto oldest = std::find_if(std::next(processes_.begin()), processes_.end(),
                                       [](const auto& entry) { return entry.second.exit; });
      if (oldest == processes_.end()) return absl::ResourceExhaustedError("too many execs at once");
      processes_.erase(oldest);
    }
    processes_[process] = {};
  }
  internal::Spawn spawn = ExecSpawn(spec, first_);
  spawn.set_process(process);
  auto launched = Launch(std::move(spawn), false);
  if (!launched.ok()) {
    const absl::MutexLock lock(&mutex_);
    processes_.erase(process);
    unmetered_.erase(process);
  } else if (spec.timeout_ms() != 0) {
    const absl::Duration timeout = absl::Milliseconds(spec.timeout_ms());
    watchdog_.After(timeout, [this, process, timeout] {
      Stop(process, *ExplainLimit(ExitStatus::REASON_TIMEOUT, {.timeout = timeout}));
    });
  }
  return launched;
}

absl::StatusOr<Sandbox::Launched> Sandbox::Launch(internal::Spawn spawn, bool to_log) {
  Launched launched{spawn.process()};
  const bool metered = to_log || enforcer_.regime()->policy->limits.output != kUnlimited;
  std::vector<UniqueFd> inside;
  for (const uint32_t stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    Pipe pipe = TRY_STATUS(Pipe::Create(*identity_));
    // Past the kernel's budget the pipe stays small, which is only slower.
    if (stream != STDERR_FILENO && !to_log) fcntl(pipe.reader.get(), F_SETPIPE_SZ, kPipeBytes);
    const bool input = stream == STDIN_FILENO;
    inside.push_back(std::move(input ? pipe.reader : pipe.writer));
    UniqueFd outside = std::move(input ? pipe.writer : pipe.reader);
    if (!input && metered) {
      Pipe relay = to_log ? Pipe() : TRY_STATUS(Pipe::Create(*identity_));
      output_.Pump(stream, std::exchange(outside, std::move(relay.reader)),
                   std::move(relay.writer));
    }
    if (!to_log) launched.stdio.push_back(std::move(outside));
  }
  if (!metered) {
    const absl::MutexLock lock(&mutex_);
    unmetered_.insert(launched.process);
  }
  internal::Command command;
  *command.mutable_spawn() = std::move(spawn);
  RETURN_IF_ERROR(
      monitor_->Call(command, {inside[0].get(), inside[1].get(), inside[2].get()}).status());
  return launched;
}

absl::Status Sandbox::Signal(const internal::Signal& signal) {
  if (signal.signal() < 0 || signal.signal() >= NSIG) {
    return absl::InvalidArgumentError(absl::StrCat("there is no signal ", signal.signal()));
  }
  if (TRY_STATUS(ExitOf(signal.process()))) return absl::OkStatus();
  if (signal.process() == 0 && signal.signal() == SIGKILL) {
    Stop(0, Killed());
    return absl::OkStatus();
  }
  internal::Command command;
  *command.mutable_signal() = signal;
  return monitor_->Call(command).status();
}

absl::Status Sandbox::Resize(const internal::Resize& resize) {
  if (TRY_STATUS(ExitOf(resize.process()))) return absl::OkStatus();
  internal::Command command;
  *command.mutable_resize() = resize;
  return monitor_->Call(command).status();
}

void Sandbox::Abandon(uint32_t process) { Stop(process, Killed()); }

absl::StatusOr<UniqueFd> Sandbox::Transfer(internal::Transfer transfer) {
  {
    const absl::MutexLock launch_lock(&launch_mutex_);
    if (first_.cwd().empty()) return NotRunning();
    if (!transfer.path().starts_with('/')) transfer.set_path(first_.cwd() + "/" + transfer.path());
  }
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return ErrnoStatus("socketpair");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  internal::Command command;
  *command.mutable_transfer() = std::move(transfer);
  RETURN_IF_ERROR(monitor_->Call(command, {theirs.get()}).status());
  return ours;
}

absl::StatusOr<uint64_t> Sandbox::UpdatePolicy(const internal::UpdatePolicy& update) {
  const absl::MutexLock launch_lock(&launch_mutex_);
  // An ended sandbox takes a policy too, since its files can still be copied.
  RETURN_IF_ERROR(ExitOf(0).status());
  absl::Status status = enforcer_.Update(update);
  const auto regime = enforcer_.regime();
  if (status.ok() && regime->policy->limits.output != kUnlimited) {
    const absl::MutexLock lock(&mutex_);
    if (!unmetered_.empty()) status = absl::AbortedError("its output is not being counted");
  }
  if (absl::IsAborted(status)) {
    const std::string message =
        absl::StrCat("stopped, as it could not be brought under a new policy: ", status.message());
    Stop(0, Ending(ExitStatus::REASON_POLICY, message));
    Kill();
    return absl::AbortedError(message);
  }
  RETURN_IF_ERROR(status);
  output_.SetLimit(regime->policy->limits.output);
  watchdog_.SetLimits(regime->policy->limits);
  events_.Add(v1::Event::KIND_POLICY_UPDATED);
  return regime->generation;
}

void Sandbox::Kill() {
  Stop(0, Killed());
  const absl::MutexLock lock(&mutex_);
  const auto over = [this] {
    mutex_.AssertHeld();
    return !processes_.contains(0) || processes_[0].exit.has_value();
  };
  mutex_.Await(absl::Condition(&over));
}

void Sandbox::Destroy() {
  monitor_->PostMortem();
  if (cgroup_) cgroup_->Remove();
}

absl::Status Sandbox::CheckRunning() {
  const absl::MutexLock lock(&mutex_);
  const auto first = processes_.find(0);
  return first == processes_.end() || first->second.verdict || first->second.exit
             ? NotRunning()
             : absl::OkStatus();
}

absl::StatusOr<std::optional<ExitStatus>> Sandbox::ExitOf(uint32_t process) {
  const absl::MutexLock lock(&mutex_);
  const auto it = processes_.find(process);
  if (it == processes_.end()) return absl::NotFoundError(absl::StrCat("no process ", process));
  return it->second.exit;
}

bool Sandbox::ended() {
  const absl::MutexLock lock(&mutex_);
  return processes_.contains(0) && processes_[0].exit;
}

internal::State Sandbox::Inspect() {
  internal::State state;
  const auto exit = ExitOf(0);
  if (!exit.ok()) return state;
  const auto regime = enforcer_.regime();
  *state.mutable_start() = regime->start;
  state.set_generation(regime->generation);
  if (*exit) {
    *state.mutable_exit() = **exit;
    *state.mutable_usage() = (*exit)->usage();
  } else {
    internal::Command command;
    command.mutable_inspect();
    if (const auto answer = monitor_->Call(command); answer.ok()) {
      *state.mutable_usage() = answer->usage();
    }
    DropOddCalls(*state.mutable_usage());
    watchdog_.Report(*state.mutable_usage());
  }
  const absl::MutexLock lock(&mutex_);
  state.set_started_unix_time_us(absl::ToUnixMicros(started_));
  return state;
}

void Sandbox::ReadNotices() {
  for (internal::Notice notice; monitor_->notices().Receive(notice).ok();) {
    if (notice.has_exited()) OnExited(notice.exited());
    if (notice.has_limit()) StopAtLimit(notice.limit());
    if (notice.has_used()) enforcer_.NoteUse(notice.used());
    if (notice.has_denied()) {
      enforcer_.NoteDenial(notice.denied().operation(), notice.denied().subject());
    }
    if (notice.has_call()) {
      const v1::SyscallRule::Action action = notice.call().action();
      const v1::Denial call = ExplainCall(notice.call());
      events_.AddDenial(
          action == v1::SyscallRule::ACTION_LOG ? v1::Event::KIND_LOGGED : v1::Event::KIND_DENIED,
          call);
      if (action != v1::SyscallRule::ACTION_KILL) continue;
      Stop(0, Ending(ExitStatus::REASON_POLICY,
                     absl::StrCat("killed for calling ", call.subject(), " (", call.rule(), ")")));
    }
  }
  const std::string cause = monitor_->PostMortem();
  if (cgroup_ && cgroup_->RanOutOfMemory()) StopAtLimit(ExitStatus::REASON_MEMORY_LIMIT);
  End(Ending(ExitStatus::REASON_FAILED, cause), {});
}

void Sandbox::OnExited(const internal::Notice::Exited& exited) {
  if (exited.process() == 0) return End(ExplainExit(exited), exited.usage());
  {
    const absl::MutexLock lock(&mutex_);
    const auto it = processes_.find(exited.process());
    if (it == processes_.end() || it->second.exit) return;
    it->second.exit = it->second.verdict.value_or(ExplainExit(exited));
    unmetered_.erase(exited.process());
  }
  changes_.Notify();
}

void Sandbox::End(ExitStatus exit, v1::Usage usage) {
  if (const auto known = ExitOf(0); !known.ok() || *known) return;
  watchdog_.Finish();
  output_.Drain(kDrainPatience);
  DropOddCalls(usage);
  watchdog_.Report(usage);
  {
    const absl::MutexLock lock(&mutex_);
    exit = processes_[0].verdict.value_or(exit);
    processes_[0].verdict = exit;
  }
  v1::Event event;
  *event.mutable_exit() = exit;
  events_.Add(v1::Event::KIND_EXITED, std::move(event));
  *exit.mutable_usage() = std::move(usage);
  for (v1::Denial& denial : events_.Denials()) *exit.add_denials() = std::move(denial);
  {
    const absl::MutexLock lock(&mutex_);
    for (auto& [number, process] : processes_) {
      if (!process.exit) process.exit = number == 0 ? exit : Killed();
    }
    unmetered_.clear();
  }
  changes_.Notify();
}

void Sandbox::Stop(uint32_t process, ExitStatus verdict) {
  {
    const absl::MutexLock lock(&mutex_);
    const auto it = processes_.find(process);
    if (it == processes_.end() || it->second.exit || it->second.verdict) return;
    it->second.verdict = std::move(verdict);
  }
  if (process != 0) {
    internal::Command command;
    command.mutable_signal()->set_process(process);
    command.mutable_signal()->set_signal(SIGKILL);
    command.mutable_signal()->set_group(true);
    monitor_->Call(command).IgnoreError();
    return;
  }
  monitor_->RequestStop();
  watchdog_.After(kStopPatience, [this] {
    if (!ended()) monitor_->Signal(SIGKILL);
  });
}

void Sandbox::StopAtLimit(ExitStatus::Reason reason) {
  if (std::optional<ExitStatus> verdict =
          ExplainLimit(reason, enforcer_.regime()->policy->limits)) {
    Stop(0, *std::move(verdict));
  }
}

}  // namespace kvmsbx
