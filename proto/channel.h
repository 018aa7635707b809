// Protobuf messages, and file descriptors with them, over a Unix stream socket.
//
//   Channel channel = TRY_STATUS(Channel::Connect(path));
//   RETURN_IF_ERROR(channel.Send(request, {fd.get()}));
//   RETURN_IF_ERROR(channel.Receive(reply));
//
// Calls block. One thread may send while another receives.
#pragma once

#include <absl/types/span.h>

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/unique_fd.h"

namespace google::protobuf {
class MessageLite;
}

namespace kvmsbx {

class Channel {
 public:
  static constexpr size_t kMaxMessageBytes = 16 << 20;
  static constexpr size_t kMaxFds = 16384;

  Channel() = default;
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)) {}

  static absl::StatusOr<Channel> Connect(const std::string& path);
  static absl::StatusOr<std::pair<Channel, Channel>> Pair();
  // A new listening socket at `path`.
  static absl::StatusOr<UniqueFd> Listen(const std::string& path);

  // Both fail with kUnavailable once the peer has gone.
  absl::Status Send(const google::protobuf::MessageLite& message,
                    absl::Span<const int> fds = {}) const;
  // Without `fds`, any descriptors that arrive are closed. With kResourceExhausted, there was no
  // room for them, but `message` is whole and the channel still works.
  absl::Status Receive(google::protobuf::MessageLite& message,
                       std::vector<UniqueFd>* fds = nullptr) const;

  // Makes current and later calls fail at both ends. Any thread may call it.
  void Shutdown() const;

  // Nothing is read ahead, so the socket can be polled.
  int fd() const { return socket_.get(); }

 private:
  UniqueFd socket_;
};

}  // namespace kvmsbx
