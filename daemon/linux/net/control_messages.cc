#include "daemon/linux/net/control_messages.h"

#include <absl/algorithm/container.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxControlBytes = 128 << 10;
constexpr size_t kMaxFilesPerMessage = 253;

constexpr SocketOptionName kProtocolMessages[] = {
    {SOL_IP, IP_PKTINFO},     {SOL_IP, IP_TOS},          {SOL_IP, IP_TTL},
    {SOL_IPV6, IPV6_PKTINFO}, {SOL_IPV6, IPV6_HOPLIMIT}, {SOL_IPV6, IPV6_TCLASS},
    {SOL_IPV6, IPV6_DONTFRAG}};

Result<> ReadFiles(Task& task, std::string_view data, Ancillary& control) {
  if (control.files.size() + data.size() / sizeof(int) > kMaxFilesPerMessage) return Errno{EINVAL};
  for (; data.size() >= sizeof(int); data.remove_prefix(sizeof(int))) {
    control.files.push_back(TRY(task.files().GetAny(*ValueOf<int>(data))));
  }
  return {};
}

Result<ucred> ReadCredentials(Task& task, std::string_view data) {
  if (data.size() != sizeof(ucred)) return Errno{EINVAL};
  const ucred claimed = *ValueOf<ucred>(data);
  if (claimed.uid == ~uid_t{0} || claimed.gid == ~gid_t{0}) return Errno{EINVAL};
  const Credentials& own = task.credentials();
  const auto has = [](const Credentials::Ids& ids, uint32_t id) {
    return id == ids.real || id == ids.effective || id == ids.saved;
  };
  if (!(claimed.pid == task.pid() || own.Can(CAP_SYS_ADMIN)) ||
      !(has(own.uid, claimed.uid) || own.Can(CAP_SETUID)) ||
      !(has(own.gid, claimed.gid) || own.Can(CAP_SETGID))) {
    return Errno{EPERM};
  }
  absl::MutexLock lock(&tasks_mutex);
  if (task.kernel().FindProcess(claimed.pid) == nullptr) return Errno{ESRCH};
  return claimed;
}

Result<> Decode(Task& task, int family, const cmsghdr& header, std::string_view data,
                Ancillary& control) {
  const SocketOptionName kind = {header.cmsg_level, header.cmsg_type};
  if (kind.level == SOL_SOCKET) {
    if (kind.name != SCM_RIGHTS && kind.name != SCM_CREDENTIALS) return Errno{EINVAL};
    if (family != AF_UNIX) return {};
    if (kind.name == SCM_RIGHTS) return ReadFiles(task, data, control);
    control.credentials = TRY(ReadCredentials(task, data));
  } else if (family == AF_INET || family == AF_INET6) {
    if (absl::c_linear_search(kProtocolMessages, kind)) {
      control.protocol += EncodeControl(kind.level, kind.name, data);
    } else if (kind.level == SOL_IP || kind.level == IPPROTO_UDP ||
               (kind.level == SOL_IPV6 && family == AF_INET6)) {
      return Errno{EINVAL};
    }
  }
  return {};
}

// Fills a guest's buffer with control messages, cutting them short as Linux does.
class ControlWriter {
 public:
  ControlWriter(GuestMemory& memory, GuestRange buffer) : memory_(memory), buffer_(buffer) {}

  size_t used() const { return used_; }
  size_t room() const { return buffer_.address == 0 ? 0 : buffer_.size - used_; }

  bool Write(std::string_view bytes) {
    bytes = bytes.substr(0, room());
    if (!memory_.WriteBytes(buffer_.address + used_, bytes.data(), bytes.size()).ok()) return false;
    used_ += bytes.size();
    return true;
  }

  // Says whether all of it went in.
  bool Add(int type, std::string_view data) {
    if (room() < sizeof(cmsghdr)) return false;
    const std::string_view part = data.substr(0, room() - sizeof(cmsghdr));
    return Write(EncodeControl(SOL_SOCKET, type, part)) && part.size() == data.size();
  }

 private:
  GuestMemory& memory_;
  const GuestRange buffer_;
  size_t used_ = 0;
};

bool WriteFiles(Task& task, const Incoming& message, ControlWriter& writer) {
  const std::vector<std::shared_ptr<File>>& files = message.control.files;
  std::vector<FdTable::Reservation> reserved;
  std::string numbers;
  while (reserved.size() < files.size() &&
         CMSG_LEN(numbers.size() + sizeof(int)) <= writer.room()) {
    Result<FdTable::Reservation> next = task.files().Reserve(task);
    if (!next.ok()) break;
    numbers += BytesOf(next->fd());
    reserved.push_back(*std::move(next));
  }
  if (reserved.empty() || !writer.Add(SCM_RIGHTS, numbers)) return false;
  for (size_t i = 0; i < reserved.size(); ++i) {
    reserved[i].Install(files[i], (message.flags & MSG_CMSG_CLOEXEC) != 0);
  }
  return reserved.size() == files.size();
}

}  // namespace

std::string EncodeControl(int level, int type, std::string_view data) {
  std::string bytes = BytesOf(cmsghdr{CMSG_LEN(data.size()), level, type});
  bytes.append(data).resize(CMSG_SPACE(data.size()));
  return bytes;
}

Result<Ancillary> ReadControl(Task& task, int family, GuestRange buffer) {
  Ancillary control;
  if (buffer.size == 0) return control;
  if (buffer.size > kMaxControlBytes) return Errno{ENOBUFS};
  std::string bytes(buffer.size, '\0');
  TRY(task.memory().ReadBytes(buffer.address, bytes.data(), bytes.size()));
  for (std::string_view rest = bytes; rest.size() >= sizeof(cmsghdr);) {
    cmsghdr header;
    memcpy(&header, rest.data(), sizeof header);
    if (header.cmsg_len < sizeof header || header.cmsg_len > rest.size()) return Errno{EINVAL};
    TRY(Decode(task, family, header, rest.substr(sizeof header, header.cmsg_len - sizeof header),
               control));
    rest.remove_prefix(std::min(CMSG_ALIGN(header.cmsg_len), rest.size()));
  }
  return control;
}

size_t WriteControl(Task& task, Incoming& message, GuestRange buffer) {
  const Ancillary& control = message.control;
  ControlWriter writer(task.memory(), buffer);
  bool whole = control.protocol.empty() || writer.Write(control.protocol);
  if (control.credentials) whole &= writer.Add(SCM_CREDENTIALS, BytesOf(*control.credentials));
  if (!control.files.empty()) whole &= WriteFiles(task, message, writer);
  if (!whole) message.result_flags |= MSG_CTRUNC;
  return writer.used();
}

}  // namespace kvmsbx
