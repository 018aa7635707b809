// What all Unix sockets share: names, credentials and files in flight. The host knows none of them.
#pragma once

#include <array>
#include <deque>

#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/net/socket.h"

namespace kvmsbx {

class UnixSocket;

// `type` may have SOCK_NONBLOCK. The first two take SOCK_STREAM and SOCK_SEQPACKET.
using SocketPair = std::array<std::shared_ptr<Socket>, 2>;
Result<std::shared_ptr<Socket>> NewUnixConnection(Task& task, int type);
Result<SocketPair> NewUnixConnectionPair(Task& task, int type);
Result<std::shared_ptr<Socket>> NewUnixDatagramSocket(Task& task, int type);
Result<SocketPair> NewUnixDatagramPair(Task& task, int type);

// Guards names, links between sockets and parcels. Plain bytes on a connection do not need it.
ABSL_CONST_INIT extern absl::Mutex unix_mutex;

// Files on their way through a socket. There is a limit on how many the sandbox has.
class FilesInFlight {
 public:
  static Result<FilesInFlight> Launch(Task& task, std::vector<std::shared_ptr<File>> files)
      ABSL_LOCKS_EXCLUDED(unix_mutex);

  FilesInFlight() = default;
  FilesInFlight(FilesInFlight&& other) noexcept : files_(std::exchange(other.files_, {})) {}
  FilesInFlight& operator=(FilesInFlight&& other) noexcept {
    files_.swap(other.files_);
    return *this;
  }
  // Unless it is empty, unix_mutex must not be held.
  ~FilesInFlight();

  const std::vector<std::shared_ptr<File>>& files() const { return files_; }

 private:
  std::vector<std::shared_ptr<File>> files_;
};

// A datagram; or on a connection, what goes with some bytes that the host carries.
struct Parcel {
  FilesInFlight flight;
  ucred sender = {};
  std::string from;
  std::string data;
  Nanos sent_at = 0;
};

// The part of a socket that others hold on to.
struct UnixPort {
  UnixSocket* socket ABSL_GUARDED_BY(unix_mutex) = nullptr;  // Null once it is closed.
  std::string name ABSL_GUARDED_BY(unix_mutex);              // As in sun_path. Empty if unbound.
  std::deque<Parcel> parcels ABSL_GUARDED_BY(unix_mutex);
  std::atomic<bool> wants_credentials = false;
};

class UnixSocket : public Socket {
 public:
  // Frees the sockets that only each other's unread messages keep open.
  static void CollectCycles() ABSL_LOCKS_EXCLUDED(unix_mutex);

  Result<> Bind(Task& task, const SocketAddress& address) override;
  Result<SocketAddress> LocalAddress() override;
  Result<SocketAddress> PeerAddress() override;
  Result<std::string> GetOption(SocketOptionName option, size_t room) override;
  Result<> SetOption(Task& task, SocketOptionName option, std::string_view value) override;

 protected:
  struct Identity {
    static Identity Of(const Task& task);

    ucred ids = {0, ~uid_t{0}, ~gid_t{0}};
    std::optional<std::vector<gid_t>> groups;
  };

  // What a name leads to.
  struct Target {
    std::shared_ptr<UnixPort> port;
    bool on_host = false;
  };

  UnixSocket(int type, UniqueFd host_fd);
  // Others reach the socket between these two: the end of each kind's constructor, and the start of
  // its destructor.
  void Open() ABSL_LOCKS_EXCLUDED(unix_mutex);
  void Close() ABSL_LOCKS_EXCLUDED(unix_mutex);

  static Result<std::string> NameIn(const SocketAddress& address);
  static SocketAddress AddressOf(std::string_view name);
  Result<Target> Find(Task& task, const std::string& name) const ABSL_LOCKS_EXCLUDED(unix_mutex);
  // Linux names a socket that wants credentials before it connects or sends.
  void NameIfWanted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  static Result<Parcel> Wrap(Task& task, const Ancillary& control) ABSL_LOCKS_EXCLUDED(unix_mutex);
  void Unwrap(const Parcel& parcel, Incoming& message) const;
  // The sockets other than those in flight that this one keeps open.
  virtual void ListOwned(absl::FunctionRef<void(const std::shared_ptr<UnixSocket>&)>) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) {}

  const std::shared_ptr<UnixPort> port_ = std::make_shared<UnixPort>();
  std::shared_ptr<UnixPort> peer_ ABSL_GUARDED_BY(unix_mutex);
  Identity peer_identity_ ABSL_GUARDED_BY(unix_mutex);

 private:
  Result<> Claim(std::string key, std::string name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);
  void Autobind() ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex);

  std::string key_ ABSL_GUARDED_BY(unix_mutex);  // In the table of names.
  SocketNode node_ ABSL_GUARDED_BY(unix_mutex);
};

}  // namespace kvmsbx
