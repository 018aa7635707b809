// Unix stream and sequenced-packet sockets. Each is born as one end of a host socket pair, and
// connecting gives the other end to the server's new socket.
//
// Files and credentials wait in the receiver's parcels. The bytes that they go with carry a dummy
// host descriptor, so the host stops a read at the right place, and as the reader leaves no room
// for it, reports MSG_CTRUNC: that is the cue to take the next parcel.
#include <absl/algorithm/container.h>
#include <sys/eventfd.h>

#include "daemon/linux/net/readiness.h"
#include "daemon/linux/net/supervisor.h"
#include "daemon/linux/net/unix_socket.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr uint32_t kOverflowId = 65534;
constexpr SocketOptionName kPassedOptions[] = {{SOL_SOCKET, SO_SNDBUF},
                                               {SOL_SOCKET, SO_RCVBUF},
                                               {SOL_SOCKET, SO_RCVLOWAT},
                                               {SOL_SOCKET, SO_OOBINLINE}};

struct Marker {
  cmsghdr* header() { return reinterpret_cast<cmsghdr*>(bytes); }

  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

Marker NewMarker() {
  static const int dummy = eventfd(0, EFD_CLOEXEC);
  Marker marker = {};
  *marker.header() = {CMSG_LEN(sizeof dummy), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(marker.header()), &dummy, sizeof dummy);
  return marker;
}

class UnixConnection final : public UnixSocket {
 public:
  UnixConnection(int type, UniqueFd near, UniqueFd far = {})
      : UnixSocket(type, std::move(near)), far_(std::move(far)) {
    Open();
  }
  ~UnixConnection() override {
    Close();
    if (listener_) listener_->room->NotifyAll();
  }

  static Result<SocketPair> Pair(Task& task, int type);

  bool listening() const override { return state_ == State::kListening; }
  uint32_t PollMask() const override {
    return listening() ? ~uint32_t{POLLOUT | POLLWRNORM | POLLWRBAND} : ~uint32_t{0};
  }
  Result<> Connect(Task& task, const SocketAddress& address) override;
  Result<> Listen(Task& task, int backlog) override;
  Result<> Shutdown(int how) override;
  Result<std::string> GetOption(SocketOptionName option, size_t room) override;
  Result<> SetOption(Task& task, SocketOptionName option, std::string_view value) override;

 private:
  enum class State { kFresh, kListening, kConnected, kConnectedToHost };

  struct Listener {
    Listener(int near, UniqueFd far) : readiness(near, std::move(far)) {}

    Readiness readiness;
    size_t backlog = 0;
    bool shut = false;
    std::deque<std::shared_ptr<UnixSocket>> pending;
    const std::shared_ptr<WaitQueue> room = std::make_shared<WaitQueue>();
  };

  Result<std::shared_ptr<Socket>> TryAccept(Task& task, SocketAddress& peer) override;
  Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) override;
  Result<size_t> TryReceive(Incoming& message, size_t done) override;
  Result<int> QueueState(unsigned request) override;
  void ListOwned(absl::FunctionRef<void(const std::shared_ptr<UnixSocket>&)> visit) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) override;

  bool connected() const { return state_ >= State::kConnected; }
  Result<> CheckFresh() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  void Link(std::shared_ptr<UnixPort> peer, Identity identity, State state = State::kConnected)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  // With EAGAIN, `room` is notified when it is worth trying again.
  Result<> TryConnect(Task& task, const UnixPort& target, std::shared_ptr<WaitQueue>& room);
  Result<> ConnectToHost(Task& task, const std::string& name);

  std::atomic<State> state_ = State::kFresh;                   // Changes under unix_mutex.
  const std::atomic<bool>* peer_wants_credentials_ = nullptr;  // Set before `state_`.
  UniqueFd far_ ABSL_GUARDED_BY(unix_mutex);
  std::unique_ptr<Listener> listener_ ABSL_GUARDED_BY(unix_mutex);
  supervisor::Lease lease_ ABSL_GUARDED_BY(unix_mutex);
  absl::Mutex receive_mutex_;  // Keeps parcels in step with the bytes.
};

Result<SocketPair> UnixConnection::Pair(Task& task, int type) {
  HostPair pair = TRY(HostPair::Create(type & ~SOCK_NONBLOCK));
  const auto first = Make<UnixConnection>(task, type, std::move(pair.near));
  const auto second = Make<UnixConnection>(task, type, std::move(pair.far));
  absl::MutexLock lock(&unix_mutex);
  first->Link(second->port_, Identity::Of(task));
  second->Link(first->port_, Identity::Of(task));
  return SocketPair{first, second};
}

void UnixConnection::Link(std::shared_ptr<UnixPort> peer, Identity identity, State state) {
  peer_wants_credentials_ = &peer->wants_credentials;
  peer_ = std::move(peer);
  peer_identity_ = std::move(identity);
  state_ = state;
}

Result<> UnixConnection::CheckFresh() const {
  if (connected()) return Errno{EISCONN};
  if (listening()) return Errno{EINVAL};
  return {};
}

Result<> UnixConnection::Connect(Task& task, const SocketAddress& address) {
  const std::string name = TRY(NameIn(address));
  const Target target = TRY(Find(task, name));
  if (target.on_host) return ConnectToHost(task, name);
  std::shared_ptr<WaitQueue> room;
  Result<> result = TryConnect(task, *target.port, room);
  if (!result.Is(EAGAIN) || nonblocking()) return result;
  const Deadline deadline = DeadlineFor(task, POLLOUT);
  const std::shared_ptr<WaitQueue> queue = room;
  const Result<> waited = task.WaitUntil(
      *queue,
      [&] {
        result = TryConnect(task, *target.port, room);
        return !result.Is(EAGAIN);
      },
      deadline);
  return waited.ok() ? result : Interruption(waited.error(), deadline);
}

Result<> UnixConnection::TryConnect(Task& task, const UnixPort& target,
                                    std::shared_ptr<WaitQueue>& room) {
  // Sockets are made and dropped without the lock, so the server's is made before it is needed.
  UniqueFd far;
  if (absl::MutexLock lock(&unix_mutex); far_.valid()) {
    far = TRY(HostFd(fcntl(far_.get(), F_DUPFD_CLOEXEC, 0)));
  }
  const auto server = Make<UnixConnection>(task, type(), std::move(far));
  absl::MutexLock lock(&unix_mutex);
  auto* other = static_cast<UnixConnection*>(target.socket);
  if (other == nullptr || !other->listening() || other->listener_->shut) return Errno{ECONNREFUSED};
  TRY(CheckFresh());
  Listener& listener = *other->listener_;
  if (listener.pending.size() > listener.backlog) {
    room = listener.room;
    return Errno{EAGAIN};
  }
  NameIfWanted();
  far_.Reset();
  server->port_->name = target.name;
  server->port_->wants_credentials = target.wants_credentials.load();
  server->Link(port_, Identity::Of(task));
  Link(server->port_, other->peer_identity_);
  listener.pending.push_back(server);
  listener.readiness.SetReadable(true);
  return {};
}

Result<> UnixConnection::ConnectToHost(Task& task, const std::string& name) {
  const std::string path = TRY(OpenAt(task, AT_FDCWD, name, O_PATH))->Name();
  supervisor::OutsideConnection outside = TRY(supervisor::ConnectUnix(task, type(), path));
  absl::MutexLock lock(&unix_mutex);
  TRY(CheckFresh());
  TRY(ReplaceHostFd(std::move(outside.socket)));
  far_.Reset();
  lease_ = std::move(outside.lease);
  auto peer = std::make_shared<UnixPort>();
  peer->name = name;
  Link(std::move(peer), {{0, kOverflowId, kOverflowId}}, State::kConnectedToHost);
  return {};
}

Result<> UnixConnection::Listen(Task& task, int backlog) {
  absl::MutexLock lock(&unix_mutex);
  if (port_->name.empty() || connected()) return Errno{EINVAL};
  if (!listener_) listener_ = std::make_unique<Listener>(host_fd(), std::move(far_));
  listener_->backlog = std::min<unsigned>(static_cast<unsigned>(backlog), SOMAXCONN);
  listener_->room->NotifyAll();
  peer_identity_ = Identity::Of(task);
  state_ = State::kListening;
  return {};
}

Result<std::shared_ptr<Socket>> UnixConnection::TryAccept(Task&, SocketAddress& peer) {
  absl::MutexLock lock(&unix_mutex);
  if (!listening()) return Errno{EINVAL};
  auto& pending = listener_->pending;
  if (pending.empty()) return Errno{listener_->shut && !nonblocking() ? EINVAL : EAGAIN};
  auto accepted = std::static_pointer_cast<UnixConnection>(pending.front());
  pending.pop_front();
  if (pending.empty()) listener_->readiness.SetReadable(false);
  listener_->room->NotifyAll();
  peer = AddressOf(accepted->peer_->name);
  return accepted;
}

void UnixConnection::ListOwned(
    absl::FunctionRef<void(const std::shared_ptr<UnixSocket>&)> visit) const {
  if (!listener_) return;
  for (const std::shared_ptr<UnixSocket>& socket : listener_->pending) visit(socket);
}

Result<> UnixConnection::Shutdown(int how) {
  if (absl::MutexLock lock(&unix_mutex); listener_ && how != SHUT_WR) {
    listener_->shut = true;
    listener_->room->NotifyAll();
  }
  return HostResult(shutdown(host_fd(), how)).error();
}

Result<size_t> UnixConnection::TrySend(Task& task, const Outgoing& message, size_t done) {
  if (message.to != nullptr && type() == SOCK_STREAM) {
    return Errno{connected() ? EISCONN : EOPNOTSUPP};
  }
  if (!connected()) return Errno{ENOTCONN};
  static const Ancillary& nothing = *new Ancillary;
  const Ancillary& control = done == 0 ? message.control : nothing;
  if (state_ == State::kConnectedToHost && !control.files.empty()) return Errno{EPERM};
  const bool plain = control.files.empty() && !control.credentials && !*peer_wants_credentials_;
  const bool unsent = type() == SOCK_STREAM && message.data.size() == 0;
  if (plain || unsent || state_ == State::kConnectedToHost) {
    return SendToHost(message.data, done, message.flags);
  }
  Parcel parcel = TRY(Wrap(task, control));
  Marker marker = NewMarker();
  absl::MutexLock lock(&unix_mutex);
  const size_t sent = TRY(SendToHost(message.data, done, message.flags,
                                     {.msg_control = &marker, .msg_controllen = sizeof marker}));
  if (peer_->socket != nullptr) peer_->parcels.push_back(std::move(parcel));
  return sent;
}

Result<size_t> UnixConnection::TryReceive(Incoming& message, size_t done) {
  if (!connected()) return Errno{type() == SOCK_STREAM ? EINVAL : ENOTCONN};
  Parcel taken;
  absl::MutexLock in_step(&receive_mutex_);
  msghdr header = {};
  const size_t got = TRY(ReceiveFromHost(message.data, done, message.flags, &header));
  message.result_flags |= header.msg_flags & ~MSG_CTRUNC;
  const bool marked = (header.msg_flags & MSG_CTRUNC) != 0;
  if (!marked && message.from == nullptr && !port_->wants_credentials) return got;

  absl::MutexLock lock(&unix_mutex);
  if (message.from != nullptr && !peer_->name.empty()) *message.from = AddressOf(peer_->name);
  if (!marked || port_->parcels.empty()) {
    if (marked) message.result_flags |= MSG_CTRUNC;  // From the host, whose files stay there.
    if (port_->wants_credentials && got > 0) message.control.credentials = peer_identity_.ids;
    return got;
  }
  Unwrap(port_->parcels.front(), message);
  if (!(message.flags & MSG_PEEK)) {
    taken = std::move(port_->parcels.front());
    port_->parcels.pop_front();
  }
  return got;
}

Result<int> UnixConnection::QueueState(unsigned request) {
  if (listening()) return Errno{EINVAL};
  return Socket::QueueState(request);
}

Result<std::string> UnixConnection::GetOption(SocketOptionName option, size_t room) {
  if (absl::c_linear_search(kPassedOptions, option) ||
      option == SocketOptionName{SOL_SOCKET, SO_ERROR}) {
    return GetHostOption(host_fd(), option, room);
  }
  return UnixSocket::GetOption(option, room);
}

Result<> UnixConnection::SetOption(Task& task, SocketOptionName option, std::string_view value) {
  if (absl::c_linear_search(kPassedOptions, option)) return SetHostOption(host_fd(), option, value);
  return UnixSocket::SetOption(task, option, value);
}

}  // namespace

Result<std::shared_ptr<Socket>> NewUnixConnection(Task& task, int type) {
  HostPair pair = TRY(HostPair::Create(type & ~SOCK_NONBLOCK));
  return Socket::Make<UnixConnection>(task, type, std::move(pair.near), std::move(pair.far));
}

Result<SocketPair> NewUnixConnectionPair(Task& task, int type) {
  return UnixConnection::Pair(task, type);
}

}  // namespace kvmsbx
