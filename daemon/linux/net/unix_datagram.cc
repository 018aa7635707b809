// Unix datagram sockets. Their queues are the monitor's: a host datagram socket could send to any
// of the host's that lies in a granted directory.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/linux/net/control_messages.h"
#include "daemon/linux/net/readiness.h"
#include "daemon/linux/net/unix_socket.h"

namespace kvmsbx {
namespace {

// What Linux charges for a datagram besides its bytes, and keeps back of the send buffer.
constexpr size_t kOverheadBytes = 768;
constexpr size_t kReservedBytes = 32;

class UnixDatagramSocket final : public UnixSocket {
 public:
  UnixDatagramSocket(int type, HostPair pair)
      : UnixSocket(type, std::move(pair.near)), readiness_(host_fd(), std::move(pair.far)) {
    Open();
  }
  ~UnixDatagramSocket() override {
    Close();
    absl::MutexLock lock(&unix_mutex);
    ReleaseSenders();
  }

  static Result<std::shared_ptr<UnixDatagramSocket>> Create(Task& task, int type) {
    return Make<UnixDatagramSocket>(task, type, TRY(HostPair::Create(SOCK_STREAM)));
  }
  static Result<SocketPair> Pair(Task& task, int type);

  Result<> Connect(Task& task, const SocketAddress& address) override;
  Result<> Shutdown(int how) override;

 private:
  Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) override;
  Result<size_t> TryReceive(Incoming& message, size_t done) override;
  Result<int> QueueState(unsigned request) override;

  static UnixDatagramSocket* At(const UnixPort& port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) {
    return static_cast<UnixDatagramSocket*>(port.socket);
  }
  Result<std::shared_ptr<UnixPort>> FindPort(Task& task, const SocketAddress& address) const;
  Result<UnixDatagramSocket*> Receiver(const UnixPort& port) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  bool Full() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) {
    return queued_bytes_ >= kDefaultBufferBytes;
  }
  void HoldBack(UnixDatagramSocket& sender) ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  void ReleaseSenders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);

  Readiness readiness_ ABSL_GUARDED_BY(unix_mutex);
  size_t queued_bytes_ ABSL_GUARDED_BY(unix_mutex) = 0;
  bool read_shut_ ABSL_GUARDED_BY(unix_mutex) = false;
  bool write_shut_ ABSL_GUARDED_BY(unix_mutex) = false;
  // Those that do not poll as writable until there is room here.
  std::vector<std::shared_ptr<UnixPort>> held_back_ ABSL_GUARDED_BY(unix_mutex);
};

Result<SocketPair> UnixDatagramSocket::Pair(Task& task, int type) {
  const auto first = TRY(Create(task, type));
  const auto second = TRY(Create(task, type));
  absl::MutexLock lock(&unix_mutex);
  first->peer_ = second->port_;
  second->peer_ = first->port_;
  first->peer_identity_ = second->peer_identity_ = Identity::Of(task);
  return SocketPair{first, second};
}

Result<std::shared_ptr<UnixPort>> UnixDatagramSocket::FindPort(Task& task,
                                                               const SocketAddress& address) const {
  const Target target = TRY(Find(task, TRY(NameIn(address))));
  if (target.on_host) return Errno{EPROTOTYPE};
  return target.port;
}

Result<UnixDatagramSocket*> UnixDatagramSocket::Receiver(const UnixPort& port) const {
  UnixDatagramSocket* receiver = At(port);
  if (receiver == nullptr) return Errno{ECONNREFUSED};
  if (receiver->peer_ && receiver->peer_ != port_) return Errno{EPERM};
  return receiver;
}

Result<> UnixDatagramSocket::Connect(Task& task, const SocketAddress& address) {
  if (address.size < sizeof(sa_family_t)) return Errno{EINVAL};
  const auto port = address.family() == AF_UNSPEC ? nullptr : TRY(FindPort(task, address));
  absl::MutexLock lock(&unix_mutex);
  if (port) {
    TRY(Receiver(*port));
    NameIfWanted();
  }
  peer_ = port;
  readiness_.SetWritable(true);
  return {};
}

Result<> UnixDatagramSocket::Shutdown(int how) {
  absl::MutexLock lock(&unix_mutex);
  read_shut_ |= how != SHUT_WR;
  write_shut_ |= how != SHUT_RD;
  readiness_.SetWritable(true);
  ReleaseSenders();
  return HostResult(shutdown(host_fd(), how)).error();
}

Result<size_t> UnixDatagramSocket::TrySend(Task& task, const Outgoing& message, size_t) {
  if (message.flags & MSG_OOB) return Errno{EOPNOTSUPP};
  std::shared_ptr<UnixPort> port;
  if (message.to != nullptr) port = TRY(FindPort(task, *message.to));
  Parcel parcel = TRY(Wrap(task, message.control));
  parcel.data =
      TRY(TakeDatagram(message.data, static_cast<size_t>(KeptInt(SO_SNDBUF)) - kReservedBytes));

  absl::MutexLock lock(&unix_mutex);
  if (!port) port = peer_;
  if (!port) return Errno{ENOTCONN};
  if (write_shut_) return Errno{EPIPE};
  if (port == peer_ && At(*port) == nullptr) peer_.reset();
  UnixDatagramSocket& receiver = *TRY(Receiver(*port));
  if (receiver.read_shut_) return Errno{EPIPE};
  if (receiver.Full()) {
    receiver.HoldBack(*this);
    return Errno{EAGAIN};
  }
  NameIfWanted();
  parcel.from = port_->name;
  parcel.sent_at = RealtimeNow();
  port->parcels.push_back(std::move(parcel));
  receiver.queued_bytes_ += message.data.size() + kOverheadBytes;
  receiver.readiness_.SetReadable(true);
  if (receiver.Full() && port == peer_) {
    receiver.HoldBack(*this);
  } else {
    readiness_.SetWritable(true);
  }
  return message.data.size();
}

void UnixDatagramSocket::HoldBack(UnixDatagramSocket& sender) {
  sender.readiness_.SetWritable(false);
  std::erase_if(held_back_, [&](const auto& port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) {
    return port == sender.port_ || At(*port) == nullptr;
  });
  held_back_.push_back(sender.port_);
}

void UnixDatagramSocket::ReleaseSenders() {
  for (const auto& port : std::exchange(held_back_, {})) {
    if (UnixDatagramSocket* sender = At(*port)) sender->readiness_.SetWritable(true);
  }
}

Result<size_t> UnixDatagramSocket::TryReceive(Incoming& message, size_t) {
  if (message.flags & MSG_OOB) return Errno{EOPNOTSUPP};
  Parcel taken;
  absl::MutexLock lock(&unix_mutex);
  std::deque<Parcel>& parcels = port_->parcels;
  if (parcels.empty()) {
    if (read_shut_ && !nonblocking() && !(message.flags & MSG_DONTWAIT)) return 0;
    return Errno{EAGAIN};
  }
  const Parcel* parcel = &parcels.front();
  if (!(message.flags & MSG_PEEK)) {
    taken = std::move(parcels.front());
    parcel = &taken;
    parcels.pop_front();
    queued_bytes_ -= taken.data.size() + kOverheadBytes;
    if (parcels.empty()) readiness_.SetReadable(false);
    if (!Full()) ReleaseSenders();
  }
  if (message.from != nullptr && !parcel->from.empty()) *message.from = AddressOf(parcel->from);
  if (KeptInt(SO_TIMESTAMPNS) != 0) {
    message.control.protocol =
        EncodeControl(SOL_SOCKET, SCM_TIMESTAMPNS, BytesOf(ToTimespec(parcel->sent_at)));
  } else if (KeptInt(SO_TIMESTAMP) != 0) {
    message.control.protocol =
        EncodeControl(SOL_SOCKET, SCM_TIMESTAMP, BytesOf(ToTimeval(parcel->sent_at)));
  }
  Unwrap(*parcel, message);
  return DeliverDatagram(parcel->data, message);
}

Result<int> UnixDatagramSocket::QueueState(unsigned request) {
  absl::MutexLock lock(&unix_mutex);
  if (request == FIONREAD) {
    return port_->parcels.empty() ? 0 : static_cast<int>(port_->parcels.front().data.size());
  }
  if (request != SIOCOUTQ) return Errno{ENOTTY};
  const UnixDatagramSocket* receiver = peer_ ? At(*peer_) : nullptr;
  return receiver == nullptr ? 0 : static_cast<int>(receiver->queued_bytes_);
}

}  // namespace

Result<std::shared_ptr<Socket>> NewUnixDatagramSocket(Task& task, int type) {
  return UnixDatagramSocket::Create(task, type);
}

Result<SocketPair> NewUnixDatagramPair(Task& task, int type) {
  return UnixDatagramSocket::Pair(task, type);
}

}  // namespace kvmsbx
