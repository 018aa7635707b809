// TCP. A connection to the outside is a socket of the host's network that takes the place of the
// first one. A listener gathers its inside socket and the host's listeners in one host epoll.
#include <sys/epoll.h>

#include "daemon/linux/net/inet_socket.h"
#include "daemon/linux/task/task.h"
#include "policy/socket_address.h"

namespace kvmsbx {
namespace {

class TcpSocket final : public InetSocket {
 public:
  enum class State { kFresh, kConnecting, kConnected, kServingOutside, kListening };

  TcpSocket(int family, int flags, UniqueFd socket, State state)
      : InetSocket(family, SOCK_STREAM | flags, IPPROTO_TCP, std::move(socket)), state_(state) {}
  ~TcpSocket() override {
    // The supervisor's copies go a moment later, and must not take connections until then.
    for (const UniqueFd& listener : outside_listeners_) shutdown(listener.get(), SHUT_RD);
  }

  bool listening() const override { return state_ == State::kListening; }
  bool Spliceable() const override { return !listening(); }
  Result<> Connect(Task& task, const SocketAddress& address) override;
  Result<> Listen(Task& task, int backlog) override;
  Result<> Shutdown(int how) override;
  void ReviewBinding() override;
  void ReviewConnection() override;

 private:
  Result<std::shared_ptr<Socket>> TryAccept(Task& task, SocketAddress& peer) override;
  Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) override;
  Result<size_t> TryReceive(Incoming& message, size_t done) override;
  Result<int> QueueState(unsigned request) override;
  int Backing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    return listening() ? inside_listener_.get() : host_fd();
  }
  void OptionChanged(SocketOptionName option, std::string_view value)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override;

  // Says whether this call began the attempt.
  Result<bool> StartConnecting(Task& task, const Endpoint& to);
  Result<size_t> FinishConnecting();
  Result<> Disconnect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> StartListening() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> StopListening() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> Expose() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result<> SetOutsideListeners(std::vector<UniqueFd> listeners)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<State> state_;  // Changes under mutex_.
  std::atomic<bool> cut_ = false;
  supervisor::Lease lease_ ABSL_GUARDED_BY(mutex_);
  UniqueFd inside_listener_ ABSL_GUARDED_BY(mutex_);
  std::vector<UniqueFd> outside_listeners_ ABSL_GUARDED_BY(mutex_);
  int backlog_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t accept_turn_ ABSL_GUARDED_BY(mutex_) = 0;
};

Result<> Gather(int epoll, int listener) {
  epoll_event event = {.events = EPOLLIN};
  TRY(HostResult(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &event)));
  return {};
}

Result<> TcpSocket::Connect(Task& task, const SocketAddress& address) {
  if (address.size < sizeof(sa_family_t)) return Errno{EINVAL};
  if (address.family() == AF_UNSPEC) {
    absl::MutexLock lock(&mutex_);
    return listening() ? StopListening() : Disconnect();
  }
  if (TRY(StartConnecting(task, TRY(Parse(address))))) {
    if (nonblocking()) return Errno{EINPROGRESS};
    task.progress() = 1;
  }
  const Result<size_t> finished = Await(task, POLLOUT, [&] { return FinishConnecting(); });
  if (finished.Is(EAGAIN)) return Errno{task.progress() != 0 ? EINPROGRESS : EALREADY};
  return finished.error();
}

Result<bool> TcpSocket::StartConnecting(Task& task, const Endpoint& to) {
  absl::MutexLock lock(&mutex_);
  if (state_ == State::kConnecting) return false;
  if (state_ != State::kFresh) return Errno{EISCONN};
  if (auto outside = TRY(supervisor::Connect(task, host_fd(), to))) {
    ReplayOptions(outside->socket.get());
    TRY(ReplaceHostFd(std::move(outside->socket)));
    lease_ = std::move(outside->lease);
    bound_.reset();
  }
  state_ = State::kConnecting;
  return true;
}

Result<size_t> TcpSocket::FinishConnecting() {
  absl::MutexLock lock(&mutex_);
  if (state_ == State::kConnected) return 0;
  if (state_ != State::kConnecting) return Errno{ECONNABORTED};
  const auto progress =
      TRY(ValueOf<uint8_t>(TRY(GetHostOption(host_fd(), {SOL_TCP, TCP_INFO}, 1))));
  if (progress == TCP_SYN_SENT || progress == TCP_SYN_RECV) return Errno{EAGAIN};
  if (progress != TCP_CLOSE) {
    state_ = State::kConnected;
    return 0;
  }
  const int error = IntOption(host_fd(), SOL_SOCKET, SO_ERROR);
  TRY(Disconnect());
  return Errno{error > 0 ? error : ECONNABORTED};
}

Result<> TcpSocket::Disconnect() {
  if (lease_ || state_ == State::kServingOutside) {
    UniqueFd fresh = TRY(NewInsideSocket(family(), SOCK_STREAM));
    ReplayOptions(fresh.get());
    TRY(SetHostOption(host_fd(), {SOL_SOCKET, SO_LINGER}, BytesOf(linger{1, 0})));  // A reset.
    shutdown(host_fd(), SHUT_RD);  // Wakes the tasks that wait on it.
    TRY(ReplaceHostFd(std::move(fresh)));
    lease_ = {};
  } else {
    TRY(supervisor::Disconnect(host_fd()));
  }
  state_ = State::kFresh;
  return {};
}

Result<> TcpSocket::Listen(Task&, int backlog) {
  absl::MutexLock lock(&mutex_);
  const bool again = listening();
  if (!again && state_ != State::kFresh) return Errno{EINVAL};
  TRY(supervisor::Listen(Backing(), backlog));
  backlog_ = backlog;
  if (!again) TRY(StartListening());
  if (!supervisor::HasRules()) return {};
  const Result<> exposed = Expose();
  // A port that the guest did not choose may be taken on the host. It then serves the inside only.
  if (exposed.ok() || again || CurrentBinding().ephemeral) return {};
  TRY(StopListening());
  return exposed;
}

Result<> TcpSocket::StartListening() {
  UniqueFd inside = TRY(HostFd(fcntl(host_fd(), F_DUPFD_CLOEXEC, 0)));
  UniqueFd epoll = TRY(HostFd(epoll_create1(EPOLL_CLOEXEC)));
  TRY(Gather(epoll.get(), inside.get()));
  TRY(ReplaceHostFd(std::move(epoll)));
  inside_listener_ = std::move(inside);
  state_ = State::kListening;
  return {};
}

Result<> TcpSocket::StopListening() {
  for (const UniqueFd& listener : outside_listeners_) shutdown(listener.get(), SHUT_RD);
  outside_listeners_.clear();
  lease_ = {};
  shutdown(inside_listener_.get(), SHUT_RD);
  state_ = State::kFresh;
  return ReplaceHostFd(std::move(inside_listener_));
}

Result<> TcpSocket::Expose() {
  return SetOutsideListeners(
      TRY(supervisor::ExposeListener(Backing(), CurrentBinding(), backlog_, lease_)));
}

Result<> TcpSocket::SetOutsideListeners(std::vector<UniqueFd> listeners) {
  for (const UniqueFd& old : outside_listeners_) {
    epoll_ctl(host_fd(), EPOLL_CTL_DEL, old.get(), nullptr);
  }
  outside_listeners_ = std::move(listeners);
  for (const UniqueFd& listener : outside_listeners_) {
    ReplayOptions(listener.get());
    TRY(Gather(host_fd(), listener.get()));
  }
  return {};
}

void TcpSocket::OptionChanged(SocketOptionName option, std::string_view value) {
  for (const UniqueFd& listener : outside_listeners_) {
    static_cast<void>(SetHostOption(listener.get(), option, value));
  }
}

Result<std::shared_ptr<Socket>> TcpSocket::TryAccept(Task& task, SocketAddress& peer) {
  absl::MutexLock lock(&mutex_);
  if (!listening()) return Errno{EINVAL};
  // The listener that had the last connection is asked first, but not for ever.
  constexpr size_t kInARow = 16;
  const size_t count = outside_listeners_.size() + 1;
  for (size_t tried = 0; tried < count; ++tried) {
    const size_t index = accept_turn_ / kInARow % count;
    const bool outside = index < outside_listeners_.size();
    const int listener = outside ? outside_listeners_[index].get() : inside_listener_.get();
    peer.size = sizeof peer.storage;
    auto accepted = HostFd(accept4(listener, peer.raw(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted.ok()) {
      ++accept_turn_;
      auto socket = Make<TcpSocket>(task, family(), 0, *std::move(accepted),
                                    outside ? State::kServingOutside : State::kConnected);
      socket->InheritOptions(*this);
      return socket;
    }
    if (outside && accepted.Is(EINVAL)) {
      epoll_ctl(host_fd(), EPOLL_CTL_DEL, listener, nullptr);  // The supervisor has cut it.
    } else if (!accepted.Is(EAGAIN)) {
      return accepted.error();
    }
    accept_turn_ = (index + 1) * kInARow;
  }
  return Errno{EAGAIN};
}

Result<> TcpSocket::Shutdown(int how) {
  absl::MutexLock lock(&mutex_);
  if (listening()) return how == SHUT_WR ? Result<>() : StopListening();
  TRY(HostResult(shutdown(host_fd(), how)));
  return {};
}

Result<size_t> TcpSocket::TrySend(Task&, const Outgoing& message, size_t done) {
  if (message.flags & MSG_FASTOPEN) return Errno{EOPNOTSUPP};
  if (listening()) return Errno{EPIPE};
  if (cut_ && cut_.exchange(false)) return Errno{ECONNRESET};
  return SendToHost(message.data, done, message.flags);
}

Result<size_t> TcpSocket::TryReceive(Incoming& message, size_t done) {
  if (listening()) return Errno{ENOTCONN};
  if (cut_ && cut_.exchange(false)) return Errno{ECONNRESET};
  if (message.control_room > 0 || (message.flags & MSG_OOB)) {
    return ReceiveWithDetails(message, done);
  }
  return ReceiveFromHost(message.data, done, message.flags);
}

Result<int> TcpSocket::QueueState(unsigned request) {
  if (listening()) return Errno{EINVAL};
  return Socket::QueueState(request);
}

void TcpSocket::ReviewBinding() {
  absl::MutexLock lock(&mutex_);
  // If a new port is taken on the host, the listeners that are still allowed stay as they are.
  if (listening()) static_cast<void>(Expose());
}

void TcpSocket::ReviewConnection() {
  absl::MutexLock lock(&mutex_);
  if (state_ != State::kServingOutside || supervisor::MayServe(LocalEndpoint(host_fd()))) return;
  cut_ = true;
  if (!Disconnect().ok()) shutdown(host_fd(), SHUT_RDWR);
}

}  // namespace

Result<std::shared_ptr<Socket>> NewTcpSocket(Task& task, int family, int flags) {
  return Socket::Make<TcpSocket>(task, family, flags, TRY(NewInsideSocket(family, SOCK_STREAM)),
                                 TcpSocket::State::kFresh);
}

}  // namespace kvmsbx
