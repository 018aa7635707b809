// Starting processes, and steering them while they run.
#include <absl/strings/str_cat.h>

#include <csignal>

#include "daemon/server/handlers.h"
#include "daemon/server/stdio_relay.h"
#include "policy/policy.h"

namespace kvmsbx::handlers {
namespace {

template <typename Request>
StdioRelay::InputSource InputOf(ServerCall& call) {
  return [&call, request = Request()](std::string& data) mutable {
    if (!call.Read(request)) return false;
    data.swap(*request.mutable_input());
    return true;
  };
}

void Conclude(ServerCall& call, const absl::StatusOr<v1::ProcessEvent>& exit) {
  if (exit.ok()) call.Write(*exit);
  call.Finish(exit.status());
}

}  // namespace

absl::Status Run(Daemon& daemon, Context& context, const v1::RunRequest& request) {
  const v1::RunRequest::Start& given = request.start();
  internal::Start start;
  start.set_name(given.name().empty()
                     ? absl::StrCat(context.caller.prefix.substr(0, 54), "-", RandomName())
                     : given.name());
  *start.mutable_process() = given.process();
  *start.mutable_options() = given.options();
  start.set_detached(given.detached());
  start.set_learn(given.learn());
  context.record.set_sandbox(start.name());
  context.record.set_policy(given.policy().name());
  *context.record.mutable_rules() = LayOver(given.policy().rules(), given.options());
  RETURN_IF_ERROR(context.caller.CheckSandbox(start.name()));
  if (given.learn() && given.detached()) {
    return absl::InvalidArgumentError("a detached sandbox has no one to send a learned policy to");
  }

  std::vector<UniqueFd> stdio;
  const auto sandbox =
      TRY_STATUS(daemon.policies.Start(context.caller, given.policy(), std::move(start), stdio));
  context.Audit(absl::OkStatus());
  if (given.detached()) {
    v1::ProcessEvent event;
    event.mutable_started()->set_sandbox(sandbox->name);
    context.call.Write(event);
    return absl::OkStatus();
  }
  StdioRelay relay(context.call, *sandbox, 0, std::move(stdio));
  const auto exit = relay.Run(sandbox->supervisor->owner(), request.input(),
                              InputOf<v1::RunRequest>(context.call));
  if (exit.ok()) sandbox->supervisor->AwaitEnd();
  // The name is free by the time that the client hears of the end, but the teardown comes after.
  daemon.registry.Forget(*sandbox);
  Conclude(context.call, exit);
  sandbox->supervisor->Dismiss();
  return exit.status();
}

absl::Status Exec(Daemon& daemon, Context& context, const v1::ExecRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.start().sandbox()));
  internal::Request exec;
  *exec.mutable_exec()->mutable_process() = request.start().process();
  const Channel channel = TRY_STATUS(sandbox->supervisor->Send(exec));
  std::vector<UniqueFd> stdio;
  const uint32_t process =
      TRY_STATUS(AwaitReply(channel, context.call.done_fd(), &stdio)).process();
  context.Audit(absl::OkStatus());
  StdioRelay relay(context.call, *sandbox, process, std::move(stdio));
  const auto exit = relay.Run(channel, request.input(), InputOf<v1::ExecRequest>(context.call));
  Conclude(context.call, exit);
  return exit.status();
}

Answer<v1::Empty> Signal(Daemon& daemon, Context& context, const v1::SignalRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.id().sandbox()));
  if (request.id().process() == 0 && request.signal() == SIGKILL) {
    sandbox->supervisor->Kill();
    if (!sandbox->supervisor->ended()) {
      return absl::DeadlineExceededError("the sandbox has not ended yet");
    }
    return v1::Empty();
  }
  internal::Request signal;
  signal.mutable_signal()->set_process(request.id().process());
  signal.mutable_signal()->set_signal(request.signal());
  signal.mutable_signal()->set_group(request.group());
  RETURN_IF_ERROR(sandbox->supervisor->Ask(signal).status());
  return v1::Empty();
}

Answer<v1::Empty> Resize(Daemon& daemon, Context& context, const v1::ResizeRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.id().sandbox()));
  internal::Request resize;
  resize.mutable_resize()->set_process(request.id().process());
  *resize.mutable_resize()->mutable_size() = request.size();
  RETURN_IF_ERROR(sandbox->supervisor->Ask(resize).status());
  return v1::Empty();
}

Answer<v1::Empty> CloseOutput(Daemon& daemon, Context& context,
                              const v1::CloseOutputRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.id().sandbox()));
  if (request.stream() != v1::Output::STREAM_STDOUT &&
      request.stream() != v1::Output::STREAM_STDERR) {
    return absl::InvalidArgumentError("the stream must be stdout or stderr");
  }
  const absl::MutexLock lock(&sandbox->mutex);
  const auto attached = sandbox->closed_outputs.find(request.id().process());
  if (attached == sandbox->closed_outputs.end()) {
    return absl::NotFoundError("no client is attached to that process");
  }
  attached->second.insert(request.stream());
  return v1::Empty();
}

}  // namespace kvmsbx::handlers
