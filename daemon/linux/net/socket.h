// What every kind of guest socket has in common: blocking, timeouts, options and identity.
#pragma once

#include <absl/synchronization/mutex.h>
#include <sys/socket.h>

#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/linux/fs/file.h"
#include "daemon/linux/net/host_options.h"

namespace kvmsbx {

// The bytes of a plain value, as options and addresses are passed.
template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// EINVAL if there are too few.
template <typename T>
Result<T> ValueOf(std::string_view bytes) {
  T value;
  if (bytes.size() < sizeof value) return Errno{EINVAL};
  memcpy(&value, bytes.data(), sizeof value);
  return value;
}

struct SocketAddress {
  static SocketAddress Of(std::string_view bytes);

  std::string_view bytes() const { return {reinterpret_cast<const char*>(&storage), size}; }
  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }

  sockaddr_storage storage = {};
  socklen_t size = 0;
};

// Control messages, with descriptors and credentials in the guest's terms.
struct Ancillary {
  std::vector<std::shared_ptr<File>> files;
  std::optional<ucred> credentials;
  std::string protocol;  // Whole cmsghdrs that need no translation, such as the IP layer's.
};

struct Outgoing {
  const IoBuffer& data;
  int flags = 0;
  const SocketAddress* to = nullptr;
  Ancillary control = {};
};

struct Incoming {
  const IoBuffer& data;
  int flags = 0;
  SocketAddress* from = nullptr;  // Set if it is wanted.
  size_t control_room = 0;
  Ancillary control = {};
  int result_flags = 0;
};

class Socket : public File {
 public:
  static constexpr int kDefaultBufferBytes = 212992;

  // Sockets are made through this alone.
  template <typename Kind, typename... Args>
  static std::shared_ptr<Kind> Make(Task& creator, Args&&... args) {
    auto socket = std::make_shared<Kind>(std::forward<Args>(args)...);
    socket->Register(creator);
    return socket;
  }
  // Every socket of the sandbox, oldest first.
  static std::vector<std::shared_ptr<Socket>> All();

  ~Socket() override;

  int family() const { return family_; }
  int type() const { return type_; }
  ino_t inode() const { return inode_; }
  uid_t owner() const { return uid_; }
  virtual bool listening() const { return false; }

  virtual Result<> Bind(Task& task, const SocketAddress& address) = 0;
  virtual Result<> Connect(Task& task, const SocketAddress& address) = 0;
  virtual Result<> Listen(Task&, int /*backlog*/) { return Errno{EOPNOTSUPP}; }
  Result<std::shared_ptr<Socket>> Accept(Task& task, SocketAddress& peer);
  virtual Result<> Shutdown(int how) = 0;
  virtual Result<SocketAddress> LocalAddress() = 0;
  virtual Result<SocketAddress> PeerAddress() = 0;

  Result<size_t> Send(Task& task, const Outgoing& message);
  Result<size_t> Receive(Task& task, Incoming& message);

  // The value may be longer than the `room` that the guest has for it.
  virtual Result<std::string> GetOption(SocketOptionName option, size_t room);
  virtual Result<> SetOption(Task& task, SocketOptionName option, std::string_view value);

  // See ReviewNetwork, which calls the first on every socket and then the second.
  virtual void ReviewBinding() {}
  virtual void ReviewConnection() {}

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override;
  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override;
  Result<FileStatus> Stat(Task& task) override;
  std::string Name() const override;

 protected:
  // `type` may have SOCK_NONBLOCK.
  Socket(int family, int type, int protocol, UniqueFd host_fd);

  // Each tries once, and gives EAGAIN where the call would block. On a stream, the first `done`
  // bytes of the message have been moved already.
  virtual Result<std::shared_ptr<Socket>> TryAccept(Task&, SocketAddress& /*peer*/) {
    return Errno{EOPNOTSUPP};
  }
  virtual Result<size_t> TrySend(Task& task, const Outgoing& message, size_t done) = 0;
  virtual Result<size_t> TryReceive(Incoming& message, size_t done) = 0;
  // FIONREAD, SIOCOUTQ, SIOCOUTQNSD or SIOCATMARK. By default the host socket's answer.
  virtual Result<int> QueueState(unsigned request);

  // As Retry, under SO_RCVTIMEO for POLLIN and SO_SNDTIMEO for POLLOUT.
  Result<size_t> Await(Task& task, short events, absl::FunctionRef<Result<size_t>()> attempt);
  Deadline DeadlineFor(Task& task, short events) const;
  // A wait that has a timeout is never restarted after a signal handler.
  static Errno Interruption(Errno error, Deadline deadline);

  // Each is one host call. `header` has the address and the control messages, if any.
  Result<size_t> SendToHost(const IoBuffer& data, size_t skip, int flags, msghdr header = {}) const;
  Result<size_t> ReceiveFromHost(const IoBuffer& data, size_t skip, int flags,
                                 msghdr* header = nullptr) const;
  // A whole datagram, copied out of the guest. EMSGSIZE past `limit`.
  static Result<std::string> TakeDatagram(const IoBuffer& data, size_t limit, size_t headroom = 0);
  static Result<size_t> DeliverDatagram(std::string_view datagram, Incoming& message);

  // The current value of a SOL_SOCKET option that the monitor keeps.
  int KeptInt(int name) const;
  void InheritOptions(const Socket& listener);

 private:
  void Register(Task& creator);
  Result<size_t> ReceiveAll(Task& task, Incoming& message);
  Result<size_t> PeekAll(Task& task, Incoming& message);
  void Keep(int name, std::string value);

  const int family_;
  const int type_;
  const int protocol_;
  ino_t inode_ = 0;
  uid_t uid_ = 0;
  gid_t gid_ = 0;
  std::atomic<Nanos> receive_timeout_ = kForever;
  std::atomic<Nanos> send_timeout_ = kForever;
  mutable absl::Mutex kept_mutex_;
  std::map<int, std::string> kept_ ABSL_GUARDED_BY(kept_mutex_);
};

Result<std::string> GetHostOption(int socket, SocketOptionName option, size_t room);
// `option` is one of kHostSocketOptions.
Result<> SetHostOption(int socket, SocketOptionName option, std::string_view value);

}  // namespace kvmsbx
