#include "daemon/linux/net/supervisor.h"

#include <absl/synchronization/mutex.h>

#include <atomic>

#include "daemon/linux/kernel.h"
#include "daemon/linux/net/network.h"
#include "daemon/linux/task/task.h"
#include "policy/socket_address.h"
#include "proto/channel.h"
#include "proto/network.pb.h"

namespace kvmsbx {
namespace {

using internal::NetworkReply;
using internal::NetworkRequest;

enum class Rules { kUnknown, kNone, kSome };

ABSL_CONST_INIT absl::Mutex channel_mutex(absl::kConstInit);
const Channel* channel ABSL_GUARDED_BY(channel_mutex) = nullptr;
std::atomic<Rules> rules = Rules::kUnknown;

// One request, and then its reply.
struct Call {
  explicit Call(NetworkRequest::Call call) { request.set_call(call); }
  Call(NetworkRequest::Call call, const Endpoint& endpoint) : Call(call) {
    ToProto(endpoint, *request.mutable_endpoint());
  }

  Result<> Make(absl::Span<const int> sockets = {}) ABSL_LOCKS_EXCLUDED(channel_mutex) {
    absl::MutexLock lock(&channel_mutex);
    return MakeLocked(sockets);
  }

  Result<> MakeLocked(absl::Span<const int> sockets = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(channel_mutex) {
    if (channel == nullptr || !channel->Send(request, sockets).ok()) return Errno{ENETDOWN};
    if (request.call() == NetworkRequest::RELEASE) return {};
    const absl::Status status = channel->Receive(reply, &received);
    if (absl::IsResourceExhausted(status)) {
      Call release(NetworkRequest::RELEASE);
      release.request.set_handle(reply.handle());
      if (reply.handle() != request.handle()) channel->Send(release.request).IgnoreError();
      return Errno{ENFILE};
    }
    if (!status.ok()) return Errno{ENETDOWN};
    return Errno{reply.error()};
  }

  Result<> MakeFor(Task& task, const char* operation, absl::Span<const int> sockets = {}) {
    const Result<> result = Make(sockets);
    if (reply.denied()) {
      const std::string subject =
          request.has_endpoint() ? FromProto(request.endpoint()).ToString() : request.path();
      task.kernel().host().Denied(task, operation, subject);
    }
    return result;
  }

  supervisor::OutsideConnection Connection() {
    return {supervisor::Lease(reply.handle()), std::move(received.at(0))};
  }

  NetworkRequest request;
  NetworkReply reply;
  std::vector<UniqueFd> received;
};

Call ExposeCall(const supervisor::Binding& binding, const supervisor::Lease& lease) {
  Call call(NetworkRequest::EXPOSE, binding.at);
  call.request.set_ephemeral(binding.ephemeral);
  call.request.set_handle(lease.handle());
  return call;
}

}  // namespace

void AttachNetwork(UniqueFd socket) {
  absl::MutexLock lock(&channel_mutex);
  delete std::exchange(channel, new Channel(std::move(socket)));
  rules = Rules::kUnknown;
}

namespace supervisor {

Lease::~Lease() {
  if (handle_ == 0) return;
  Call call(NetworkRequest::RELEASE);
  call.request.set_handle(handle_);
  static_cast<void>(call.Make());  // A supervisor that is gone holds nothing.
}

bool HasRules() {
  if (const Rules known = rules; known != Rules::kUnknown) return known == Rules::kSome;
  absl::MutexLock lock(&channel_mutex);
  Call call(NetworkRequest::STATUS);
  const bool some = call.MakeLocked().ok() && call.reply.outside();
  rules = some ? Rules::kSome : Rules::kNone;
  return some;
}

void ForgetRules() {
  absl::MutexLock lock(&channel_mutex);
  rules = Rules::kUnknown;
}

Result<> Bind(Task& task, int socket, const Endpoint& at) {
  return Call(NetworkRequest::BIND, at).MakeFor(task, "listen", {socket});
}

Result<> Listen(int socket, int backlog) {
  Call call(NetworkRequest::LISTEN);
  call.request.set_backlog(backlog);
  return call.Make({socket});
}

Result<> Disconnect(int socket) { return Call(NetworkRequest::DISCONNECT).Make({socket}); }

Result<std::optional<OutsideConnection>> Connect(Task& task, int socket, const Endpoint& to) {
  Call call(NetworkRequest::CONNECT, to);
  const Result<> started = call.MakeFor(task, "connect", {socket});
  if (!started.Is(EINPROGRESS)) TRY(started);
  if (call.received.empty()) return std::nullopt;
  return call.Connection();
}

Result<OutsideConnection> ConnectUnix(Task& task, int type, const std::string& path) {
  Call call(NetworkRequest::CONNECT_UNIX);
  call.request.set_type(type);
  call.request.set_path(path);
  TRY(call.MakeFor(task, "connect"));
  return call.Connection();
}

Result<std::vector<UniqueFd>> ExposeListener(int socket, const Binding& binding, int backlog,
                                             Lease& lease) {
  Call call = ExposeCall(binding, lease);
  call.request.set_backlog(backlog);
  TRY(call.Make({socket}));
  if (!lease) lease = Lease(call.reply.handle());
  return std::move(call.received);
}

Result<bool> ExposeDatagrams(int socket, const Binding& binding, const Lease& relay) {
  Call call = ExposeCall(binding, relay);
  TRY(call.Make({socket}));
  return call.reply.outside();
}

bool MayServe(const Endpoint& host) {
  Call call(NetworkRequest::MAY_SERVE, host);
  return call.Make().ok() && call.reply.outside();
}

Result<std::optional<IpAddress>> Route(Task& task, const Endpoint& to, const Lease& relay) {
  Call call(NetworkRequest::ROUTE, to);
  call.request.set_handle(relay.handle());
  TRY(call.MakeFor(task, "connect"));
  if (!call.reply.outside()) return std::nullopt;
  return FromProto(call.reply.endpoint()).address;
}

Result<Relay> OpenRelay(int socket, int spare_socket) {
  Call call(NetworkRequest::OPEN_RELAY);
  TRY(call.Make({socket, spare_socket}));
  return Relay{Lease(call.reply.handle()), FromProto(call.reply.endpoint())};
}

}  // namespace supervisor
}  // namespace kvmsbx
