#include "daemon/supervisor/connection.h"

#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

using internal::Reply;
using internal::Request;

class Connection {
 public:
  Connection(const Channel& peer, Sandbox& sandbox) : peer_(peer), sandbox_(sandbox) {}
  ~Connection() {
    for (const uint32_t process : execs_) sandbox_.Abandon(process);
  }

  // Fills in the last reply, and the descriptors that go with it.
  absl::Status Answer(const Request& request, Reply& reply, std::vector<UniqueFd>& fds) {
    switch (request.request_case()) {
      case Request::kStart:
        fds = TRY_STATUS(sandbox_.Start(request.start())).stdio;
        return absl::OkStatus();
      case Request::kExec: {
        Sandbox::Launched launched = TRY_STATUS(sandbox_.Exec(request.exec().process()));
        execs_.push_back(launched.process);
        reply.set_process(launched.process);
        fds = std::move(launched.stdio);
        return absl::OkStatus();
      }
      case Request::kSignal:
        return sandbox_.Signal(request.signal());
      case Request::kResize:
        return sandbox_.Resize(request.resize());
      case Request::kWait:
        return Wait(request.wait().process(), reply);
      case Request::kInspect:
        *reply.mutable_state() = sandbox_.Inspect();
        return absl::OkStatus();
      case Request::kReadLog:
        return ReadLog(request.read_log().follow());
      case Request::kWatchEvents:
        return WatchEvents();
      case Request::kTransfer:
        fds.push_back(TRY_STATUS(sandbox_.Transfer(request.transfer())));
        return absl::OkStatus();
      case Request::kUpdatePolicy:
        reply.set_generation(TRY_STATUS(sandbox_.UpdatePolicy(request.update_policy())));
        return absl::OkStatus();
      case Request::kRemove:
        sandbox_.Kill();
        return absl::OkStatus();
      default:
        return absl::UnimplementedError("the supervisor does not know this request");
    }
  }

 private:
  absl::Status Wait(uint32_t process, Reply& reply) {
    absl::StatusOr<std::optional<v1::ExitStatus>> exit;
    RETURN_IF_ERROR(sandbox_.changes().Await(peer_, [&] {
      exit = sandbox_.ExitOf(process);
      return !exit.ok() || exit->has_value();
    }));
    *reply.mutable_exit() = *TRY_STATUS(std::move(exit));
    if (process != 0) return absl::OkStatus();
    if (auto learned = sandbox_.Learned()) *reply.mutable_learned() = *std::move(learned);
    return absl::OkStatus();
  }

  absl::Status ReadLog(bool follow) {
    const uint64_t end = follow ? UINT64_MAX : sandbox_.output().end();
    uint64_t position = 0;
    return Stream(follow, [&](Reply& reply) {
      auto output = position < end ? sandbox_.output().Read(position) : std::nullopt;
      if (output) reply.mutable_output()->Swap(&*output);
      return output.has_value();
    });
  }

  absl::Status WatchEvents() {
    uint64_t position = 0;
    return Stream(true, [&](Reply& reply) {
      auto event = sandbox_.events().Read(position);
      if (event) reply.mutable_event()->Swap(&*event);
      return event.has_value();
    });
  }

  // Sends what `next` gives until it has no more, or with `follow`, none can come.
  absl::Status Stream(bool follow, absl::FunctionRef<bool(Reply&)> next) {
    for (;;) {
      Reply reply;
      bool more = false;
      RETURN_IF_ERROR(sandbox_.changes().Await(peer_, [&] {
        const bool last = !follow || sandbox_.ended();
        more = next(reply);
        return more || last;
      }));
      if (!more) return absl::OkStatus();
      RETURN_IF_ERROR(peer_.Send(reply));
    }
  }

  const Channel& peer_;
  Sandbox& sandbox_;
  std::vector<uint32_t> execs_;
};

}  // namespace

Parting ServeConnection(const Channel& peer, const absl::StatusOr<Sandbox*>& sandbox) {
  std::optional<Connection> connection;
  if (sandbox.ok()) connection.emplace(peer, **sandbox);
  for (Request request; peer.Receive(request).ok();) {
    Reply reply;
    std::vector<UniqueFd> fds;
    absl::Status status = request.has_remove() ? absl::OkStatus() : sandbox.status();
    if (connection) status = connection->Answer(request, reply, fds);
    if (!status.ok()) *reply.mutable_error() = ToProto(status);
    std::vector<int> numbers;
    for (const UniqueFd& fd : fds) numbers.push_back(fd.get());
    const bool sent = peer.Send(reply, numbers).ok();
    if (request.has_remove()) return Parting::kRemove;
    if (!sent) break;
  }
  return Parting::kClosed;
}

}  // namespace kvmsbx
