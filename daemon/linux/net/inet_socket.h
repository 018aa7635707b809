// What TCP and UDP sockets share. Each starts as a host socket on the private loopback.
#pragma once

#include "daemon/linux/net/socket.h"
#include "daemon/linux/net/supervisor.h"

namespace kvmsbx {

Result<std::shared_ptr<Socket>> NewTcpSocket(Task& task, int family, int flags);
Result<std::shared_ptr<Socket>> NewUdpSocket(Task& task, int family, int flags);

// A host socket in the sandbox's private network.
Result<UniqueFd> NewInsideSocket(int family, int type);

class InetSocket : public Socket {
 public:
  Result<> Bind(Task& task, const SocketAddress& address) override;
  Result<SocketAddress> LocalAddress() override;
  Result<SocketAddress> PeerAddress() override;
  Result<std::string> GetOption(SocketOptionName option, size_t room) override;
  Result<> SetOption(Task& task, SocketOptionName option, std::string_view value) override;

 protected:
  using Socket::Socket;

  // The host socket that holds the address and the options.
  virtual int Backing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return host_fd(); }
  // An option has been set on Backing().
  virtual void OptionChanged(SocketOptionName, std::string_view /*value*/)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}
  // Gives a host socket that will stand in for Backing() the options that the guest has set.
  void ReplayOptions(int socket) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Result<Endpoint> Parse(const SocketAddress& address) const;
  SocketAddress Format(const Endpoint& endpoint) const;
  // As Receive wants it, with the source and the IP layer's control messages.
  Result<size_t> ReceiveWithDetails(Incoming& message, size_t done) const;
  supervisor::Binding CurrentBinding() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  // What the guest asked to bind. Backing() has the wildcard for an address of the host.
  std::optional<Endpoint> bound_ ABSL_GUARDED_BY(mutex_);

 private:
  std::vector<std::pair<SocketOptionName, std::string>> options_ ABSL_GUARDED_BY(mutex_);
  int fast_open_queue_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kvmsbx
