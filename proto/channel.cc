#include "proto/channel.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <google/protobuf/message_lite.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>

namespace kvmsbx {
namespace {

// On the wire: a Header, one byte for each batch of descriptors after the first, the message.
// The first batch rides on the header, the others on their bytes.
struct Header {
  uint32_t bytes;
  uint32_t fds;
};

constexpr size_t kFdsPerBatch = 253;  // the kernel's SCM_MAX_FD

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kFdsPerBatch * sizeof(int))];
};

size_t ExtraBatches(size_t fds) { return fds == 0 ? 0 : (fds - 1) / kFdsPerBatch; }

absl::Status Closed() { return absl::UnavailableError("the connection was closed"); }

absl::Status SendAll(int socket, absl::string_view data, absl::Span<const int> fds) {
  while (!data.empty()) {
    iovec vector{const_cast<char*>(data.data()), data.size()};
    msghdr message{.msg_iov = &vector, .msg_iovlen = 1};
    ControlBuffer control{};
    if (!fds.empty()) {
      const size_t size = fds.size() * sizeof(int);
      message.msg_control = &control;
      message.msg_controllen = CMSG_SPACE(size);
      cmsghdr* rights = CMSG_FIRSTHDR(&message);
      *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), fds.data(), size);
    }
    const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return errno == EPIPE || errno == ECONNRESET ? Closed() : ErrnoStatus("sendmsg");
    data.remove_prefix(sent);
    fds = {};
  }
  return absl::OkStatus();
}

absl::Status ReceiveAll(int socket, void* out, size_t size, std::vector<UniqueFd>& fds) {
  iovec vector{out, size};
  while (vector.iov_len > 0) {
    ControlBuffer control;
    msghdr message{.msg_iov = &vector,
                   .msg_iovlen = 1,
                   .msg_control = &control,
                   .msg_controllen = sizeof control};
    const ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EINTR) continue;
    if (got == 0 || (got < 0 && errno == ECONNRESET)) return Closed();
    if (got < 0) return ErrnoStatus("recvmsg");
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
        int fd;
        std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
        fds.emplace_back(fd);
      }
    }
    if (fds.size() > Channel::kMaxFds) return absl::DataLossError("received too many descriptors");
    vector = {static_cast<char*>(vector.iov_base) + got, vector.iov_len - got};
  }
  return absl::OkStatus();
}

// Calls bind or connect on a new socket. A path too long for an address goes by its directory's fd.
absl::StatusOr<UniqueFd> SocketAt(const std::string& path,
                                  int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string name = path;
  UniqueFd directory;
  if (const size_t slash = path.rfind('/');
      path.size() >= sizeof address.sun_path && slash != std::string::npos) {
    directory.Reset(open(path.substr(0, slash).c_str(), O_PATH | O_CLOEXEC));
    if (!directory.valid()) return ErrnoStatus(path);
    name = absl::StrCat("/proc/self/fd/", directory.get(), path.substr(slash));
  }
  if (name.size() >= sizeof address.sun_path) return absl::ErrnoToStatus(ENAMETOOLONG, path);
  name.copy(address.sun_path, name.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd.valid() || call(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return ErrnoStatus(path);
  }
  return fd;
}

}  // namespace

absl::StatusOr<Channel> Channel::Connect(const std::string& path) {
  return Channel(TRY_STATUS(SocketAt(path, connect)));
}

absl::StatusOr<std::pair<Channel, Channel>> Channel::Pair() {
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0) {
    return ErrnoStatus("socketpair");
  }
  return std::pair(Channel(UniqueFd(fds[0])), Channel(UniqueFd(fds[1])));
}

absl::StatusOr<UniqueFd> Channel::Listen(const std::string& path) {
  UniqueFd fd = TRY_STATUS(SocketAt(path, bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return ErrnoStatus(path);
  return fd;
}

absl::Status Channel::Send(const google::protobuf::MessageLite& message,
                           absl::Span<const int> fds) const {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxMessageBytes || fds.size() > kMaxFds) {
    return absl::InvalidArgumentError("the message is larger than 16 MiB");
  }
  const Header header{static_cast<uint32_t>(size), static_cast<uint32_t>(fds.size())};
  std::string frame(reinterpret_cast<const char*>(&header), sizeof header);
  frame.append(ExtraBatches(fds.size()), '\0');
  message.AppendToString(&frame);

  absl::string_view rest = frame;
  for (size_t step = sizeof header; fds.size() > kFdsPerBatch; step = 1) {
    RETURN_IF_ERROR(SendAll(fd(), rest.substr(0, step), fds.first(kFdsPerBatch)));
    rest.remove_prefix(step);
    fds.remove_prefix(kFdsPerBatch);
  }
  return SendAll(fd(), rest, fds);
}

absl::Status Channel::Receive(google::protobuf::MessageLite& message,
                              std::vector<UniqueFd>* fds) const {
  std::vector<UniqueFd> received;
  Header header;
  RETURN_IF_ERROR(ReceiveAll(fd(), &header, sizeof header, received));
  if (header.bytes > kMaxMessageBytes || header.fds > kMaxFds) {
    return absl::DataLossError("received an oversized message");
  }
  const size_t padding = ExtraBatches(header.fds);
  std::string body(padding + header.bytes, '\0');
  RETURN_IF_ERROR(ReceiveAll(fd(), body.data(), body.size(), received));
  if (received.size() > header.fds ||
      !message.ParseFromArray(body.data() + padding, static_cast<int>(header.bytes))) {
    return absl::DataLossError("received a malformed message");
  }
  if (received.size() < header.fds) return absl::ResourceExhaustedError("too many open files");
  if (fds != nullptr) *fds = std::move(received);
  return absl::OkStatus();
}

void Channel::Shutdown() const { shutdown(fd(), SHUT_RDWR); }

}  // namespace kvmsbx
