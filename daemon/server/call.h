// One call of the API as its handler sees it. Each has a thread of its own, and all of this blocks.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

namespace google::protobuf {
class MessageLite;
}

namespace kvmsbx {

struct Peer {
  // Set if it came over a Unix socket.
  std::optional<uid_t> uid;
  // Otherwise, the common name in its verified certificate, and where it is.
  std::string certificate_name;
  std::string address;
};

class ServerCall {
 public:
  virtual ~ServerCall() = default;

  // One thread may read while another writes. Both return false once they can go no further.
  virtual bool Read(google::protobuf::MessageLite& message) = 0;
  virtual bool Write(const google::protobuf::MessageLite& message) = 0;

  // Ends the call before its handler returns, which wakes a reader. Only the first status counts.
  virtual void Finish(const absl::Status& status) = 0;

  // Readable once the call has finished or the client has gone.
  virtual int done_fd() const = 0;
  virtual Peer peer() const = 0;
};

inline absl::Status ClientGone() { return absl::CancelledError("the client has gone"); }

}  // namespace kvmsbx
