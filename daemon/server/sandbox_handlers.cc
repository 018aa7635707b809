// Looking at sandboxes, copying files, and removing them.
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "daemon/server/handlers.h"
#include "policy/mistake.h"
#include "policy/policy.h"

namespace kvmsbx::handlers {
namespace {

// So that a list of all sandboxes fits in a message.
constexpr size_t kListedCommandBytes = 200;

v1::Sandbox Describe(const Sandbox& sandbox, bool in_full) {
  v1::Sandbox described;
  described.set_name(sandbox.name);
  described.set_detached(sandbox.detached);
  internal::Request inspect;
  inspect.mutable_inspect();
  const auto reply = sandbox.supervisor->Ask(inspect);
  if (!reply.ok()) {
    described.set_state(v1::Sandbox::STATE_EXITED);
    *described.mutable_exit() = sandbox.supervisor->AwaitEnd();
    return described;
  }
  const internal::State& state = reply->state();
  described.set_state(state.has_exit() ? v1::Sandbox::STATE_EXITED : v1::Sandbox::STATE_RUNNING);
  size_t room = in_full ? SIZE_MAX : kListedCommandBytes;
  for (const std::string& word : state.start().process().args()) {
    if (room == 0) break;
    described.add_command(Printable(word.substr(0, room)));
    room -= std::min(room, word.size() + 1);
  }
  described.set_started_unix_time_us(state.started_unix_time_us());
  described.set_policy_name(AnnotationOf(state.start()).policy_name());
  described.set_generation(state.generation());
  *described.mutable_usage() = state.usage();
  if (state.has_exit()) {
    *described.mutable_exit() = state.exit();
    described.mutable_exit()->clear_usage();
    if (!in_full) described.mutable_exit()->clear_denials();
  }
  if (in_full) {
    *described.mutable_policy() = LayOver(state.start().policy(), state.start().options());
  } else {
    described.mutable_usage()->clear_syscalls();
  }
  return described;
}

// The other end is the monitor, which is not trusted.
absl::StatusOr<Channel> OpenTransfer(const Sandbox& sandbox, Context& context,
                                     internal::Transfer transfer) {
  internal::Request request;
  *request.mutable_transfer() = std::move(transfer);
  const Channel channel = TRY_STATUS(sandbox.supervisor->Send(request));
  std::vector<UniqueFd> fds;
  RETURN_IF_ERROR(AwaitReply(channel, context.call.done_fd(), &fds).status());
  if (fds.size() != 1) return absl::InternalError("the supervisor sent no channel");
  return Channel(std::move(fds[0]));
}

// Receives a chunk and returns true, or receives the end and returns its error or false.
absl::StatusOr<bool> ReceivePiece(const Channel& monitor, Context& context,
                                  internal::TransferPiece& piece) {
  RETURN_IF_ERROR(AwaitMessage(monitor, context.call.done_fd()));
  if (!monitor.Receive(piece).ok()) return absl::AbortedError("the sandbox broke off the copy");
  if (!piece.has_end()) return true;
  const absl::Status end = FromProto(piece.end());
  if (!end.ok()) return absl::Status(end.code(), Printable(end.message()));
  return false;
}

}  // namespace

Answer<v1::ExitStatus> Wait(Daemon& daemon, Context& context, const v1::WaitRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.sandbox()));
  internal::Request wait;
  wait.mutable_wait();
  const auto channel = sandbox->supervisor->Send(wait);
  const auto reply = channel.ok() ? AwaitReply(*channel, context.call.done_fd()) : channel.status();
  if (!reply.ok() && !absl::IsUnavailable(reply.status())) return reply.status();
  // The supervisor of an attached sandbox may leave before it has answered.
  const v1::ExitStatus seen = sandbox->supervisor->AwaitEnd();
  return reply.ok() ? reply->exit() : seen;
}

Answer<v1::ListResponse> List(Daemon& daemon, Context& context, const v1::ListRequest&) {
  v1::ListResponse response;
  for (const auto& sandbox : daemon.registry.All()) {
    if (!context.caller.CheckSandbox(sandbox->name).ok()) continue;
    *response.add_sandboxes() = Describe(*sandbox, false);
  }
  auto& all = *response.mutable_sandboxes();
  std::sort(all.pointer_begin(), all.pointer_end(), [](const auto* a, const auto* b) {
    return a->started_unix_time_us() < b->started_unix_time_us();
  });
  return response;
}

Answer<v1::Sandbox> Inspect(Daemon& daemon, Context& context, const v1::InspectRequest& request) {
  return Describe(*TRY_STATUS(daemon.Find(context, request.sandbox())), true);
}

absl::Status Logs(Daemon& daemon, Context& context, const v1::LogsRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.sandbox()));
  if (!sandbox->detached) {
    return absl::FailedPreconditionError(absl::StrCat(
        "'", sandbox->name, "' has no log: its output goes to the client that ran it"));
  }
  internal::Request read;
  read.mutable_read_log()->set_follow(request.follow());
  const Channel channel = TRY_STATUS(sandbox->supervisor->Send(read));
  for (;;) {
    internal::Reply reply = TRY_STATUS(AwaitReply(channel, context.call.done_fd()));
    if (!reply.has_output()) return absl::OkStatus();
    v1::Output output;
    output.set_stream(static_cast<v1::Output::Stream>(reply.output().stream()));
    output.set_data(std::move(*reply.mutable_output()->mutable_data()));
    output.set_dropped(reply.output().dropped());
    if (!context.call.Write(output)) return ClientGone();
  }
}

Answer<v1::Empty> Remove(Daemon& daemon, Context& context, const v1::RemoveRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.sandbox()));
  if (!request.force() && Describe(*sandbox, false).state() == v1::Sandbox::STATE_RUNNING) {
    return absl::FailedPreconditionError(
        absl::StrCat("'", sandbox->name, "' is running; kill it first, or use --force"));
  }
  daemon.registry.Remove(*sandbox);
  return v1::Empty();
}

Answer<v1::Empty> Upload(Daemon& daemon, Context& context, const v1::UploadRequest& first) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, first.target().sandbox()));
  internal::Transfer transfer;
  transfer.set_upload(true);
  transfer.set_path(first.target().path());
  transfer.set_name(first.target().name());
  const Channel monitor = TRY_STATUS(OpenTransfer(*sandbox, context, transfer));
  internal::TransferPiece piece;
  // When a send fails, the monitor has said why.
  for (v1::UploadRequest request = first;;) {
    if (request.has_chunk()) {
      piece.mutable_chunk()->Swap(request.mutable_chunk());
      if (!monitor.Send(piece).ok()) break;
    }
    if (request.last()) {
      piece.mutable_end();
      monitor.Send(piece).IgnoreError();
      break;
    }
    if (!context.call.Read(request)) return absl::AbortedError("the upload ended without `last`");
  }
  if (TRY_STATUS(ReceivePiece(monitor, context, piece))) {
    return absl::DataLossError("the sandbox answered an upload with data");
  }
  return v1::Empty();
}

absl::Status Download(Daemon& daemon, Context& context, const v1::DownloadRequest& request) {
  const auto sandbox = TRY_STATUS(daemon.Find(context, request.sandbox()));
  internal::Transfer transfer;
  transfer.set_path(request.path());
  const Channel monitor = TRY_STATUS(OpenTransfer(*sandbox, context, transfer));
  for (internal::TransferPiece piece; TRY_STATUS(ReceivePiece(monitor, context, piece));) {
    if (!context.call.Write(piece.chunk())) return ClientGone();
  }
  return absl::OkStatus();
}

absl::Status Events(Daemon& daemon, Context& context, const v1::EventsRequest& request) {
  const std::string& only = request.sandbox();
  if (!only.empty()) RETURN_IF_ERROR(context.caller.CheckSandbox(only));
  // Earlier sandboxes of the same name may have been removed before this call.
  const int64_t since = absl::ToUnixMicros(absl::Now());
  return daemon.events.Read(request.follow(), context.call.done_fd(), [&](const v1::Event& event) {
    const std::string& name = event.sandbox();
    if (name.empty()) return context.call.Write(event);
    if (only.empty() ? !context.caller.CheckSandbox(name).ok() : name != only) return true;
    const bool last =
        !only.empty() && event.kind() == v1::Event::KIND_REMOVED && event.unix_time_us() >= since;
    return context.call.Write(event) && !last;
  });
}

Answer<v1::InfoResponse> Info(Daemon& daemon, Context& context, const v1::InfoRequest&) {
  v1::InfoResponse info;
  info.set_version(KVMSBX_VERSION);
  info.set_caller(context.caller.name);
  info.set_cgroup(daemon.cgroup.value_or(""));
  info.set_no_cgroup_reason(Printable(daemon.cgroup.status().message()));
  return info;
}

}  // namespace kvmsbx::handlers
