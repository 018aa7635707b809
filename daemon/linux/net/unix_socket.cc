#include "daemon/linux/net/unix_socket.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>
#include <sys/un.h>

#include "daemon/linux/task/task.h"

namespace kvmsbx {

ABSL_CONST_INIT absl::Mutex unix_mutex(absl::kConstInit);

namespace {

constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path);
constexpr unsigned kAutobindNames = 1 << 20;

struct Tables {
  absl::flat_hash_map<std::string, std::shared_ptr<UnixPort>> names;
  absl::flat_hash_set<UnixSocket*> sockets;
  unsigned last_autobind = 0;
};

Tables& tables() ABSL_EXCLUSIVE_LOCKS_REQUIRED(unix_mutex) {
  static Tables& tables = *new Tables;
  return tables;
}

std::atomic<size_t> files_in_flight;
std::atomic<size_t> sockets_in_flight;

size_t CountSockets(const std::vector<std::shared_ptr<File>>& files) {
  return static_cast<size_t>(std::count_if(files.begin(), files.end(), [](const auto& file) {
    return dynamic_cast<UnixSocket*>(file.get()) != nullptr;
  }));
}

// Closing a socket drops its unread files, which may be sockets with unread files, to any depth.
// So a drop that comes about during another is left to that one's loop.
void DropWithoutRecursion(std::vector<std::shared_ptr<File>> files) {
  static thread_local std::vector<std::shared_ptr<File>>* pending = nullptr;
  if (pending != nullptr) {
    std::move(files.begin(), files.end(), std::back_inserter(*pending));
    return;
  }
  pending = &files;
  while (!files.empty()) {
    const std::shared_ptr<File> last = std::move(files.back());
    files.pop_back();
  }
  pending = nullptr;
}

// Each type of socket has abstract names of its own.
std::string AbstractKey(int type, const std::string& name) {
  return name + static_cast<char>(type);
}
std::string NodeKey(const FileId& id) { return "/" + BytesOf(id); }

}  // namespace

Result<FilesInFlight> FilesInFlight::Launch(Task& task, std::vector<std::shared_ptr<File>> files) {
  FilesInFlight flight;
  if (files.empty()) return flight;
  const rlim_t limit = task.process().Limit(RLIMIT_NOFILE);
  if (files_in_flight > limit) UnixSocket::CollectCycles();
  if (files_in_flight > limit) return Errno{ETOOMANYREFS};
  files_in_flight += files.size();
  sockets_in_flight += CountSockets(files);
  flight.files_ = std::move(files);
  return flight;
}

FilesInFlight::~FilesInFlight() {
  if (files_.empty()) return;
  files_in_flight -= files_.size();
  sockets_in_flight -= CountSockets(files_);
  DropWithoutRecursion(std::move(files_));
}

void UnixSocket::CollectCycles() {
  if (sockets_in_flight == 0) return;
  std::vector<std::deque<Parcel>> garbage;
  absl::MutexLock lock(&unix_mutex);
  // For each socket that others hold: what it holds in turn, and its references from elsewhere.
  absl::flat_hash_map<File*, std::vector<File*>> holds;
  absl::flat_hash_map<File*, long> outside_references;
  for (UnixSocket* socket : tables().sockets) {
    const auto note = [&](const auto& held) {
      holds[socket].push_back(held.get());
      --outside_references.try_emplace(held.get(), held.use_count()).first->second;
    };
    for (const Parcel& parcel : socket->port_->parcels) {
      for (const std::shared_ptr<File>& file : parcel.flight.files()) note(file);
    }
    socket->ListOwned(note);
  }
  std::vector<File*> alive;
  for (const auto& [holder, held] : holds) {
    const auto references = outside_references.find(holder);
    if (references == outside_references.end() || references->second > 0) alive.push_back(holder);
  }
  while (!alive.empty()) {
    const auto node = holds.extract(alive.back());
    alive.pop_back();
    if (node) alive.insert(alive.end(), node.mapped().begin(), node.mapped().end());
  }
  garbage.reserve(holds.size());
  for (const auto& [dead, held] : holds) {
    garbage.emplace_back().swap(static_cast<UnixSocket*>(dead)->port_->parcels);
  }
}

UnixSocket::Identity UnixSocket::Identity::Of(const Task& task) {
  const Credentials& credentials = task.credentials();
  return {{task.pid(), credentials.uid.effective, credentials.gid.effective}, credentials.groups};
}

UnixSocket::UnixSocket(int type, UniqueFd host_fd) : Socket(AF_UNIX, type, 0, std::move(host_fd)) {}

void UnixSocket::Open() {
  absl::MutexLock lock(&unix_mutex);
  port_->socket = this;
  tables().sockets.insert(this);
}

void UnixSocket::Close() {
  // Linux too looks for cycles when some socket closes. One that closes because of another has
  // nothing to add.
  static thread_local bool closing = false;
  const bool outermost = !std::exchange(closing, true);
  {
    std::deque<Parcel> unread;
    absl::MutexLock lock(&unix_mutex);
    port_->socket = nullptr;
    unread.swap(port_->parcels);
    tables().sockets.erase(this);
    tables().names.erase(key_);
  }
  if (!outermost) return;
  CollectCycles();
  closing = false;
}

Result<std::string> UnixSocket::NameIn(const SocketAddress& address) {
  if (address.size <= kNameOffset || address.size > sizeof(sockaddr_un) ||
      address.family() != AF_UNIX) {
    return Errno{EINVAL};
  }
  const std::string_view name = address.bytes().substr(kNameOffset);
  return std::string(name[0] == '\0' ? name : name.substr(0, name.find('\0')));
}

SocketAddress UnixSocket::AddressOf(std::string_view name) {
  std::string bytes = BytesOf(sa_family_t{AF_UNIX}).append(name);
  if (!name.empty() && name[0] != '\0') bytes += '\0';
  return SocketAddress::Of(bytes);
}

Result<> UnixSocket::Bind(Task& task, const SocketAddress& address) {
  if (address.size == kNameOffset && address.family() == AF_UNIX) {
    absl::MutexLock lock(&unix_mutex);
    Autobind();
    return {};
  }
  const std::string name = TRY(NameIn(address));
  {
    absl::MutexLock lock(&unix_mutex);
    if (!port_->name.empty()) return Errno{EINVAL};
    if (name[0] == '\0') return Claim(AbstractKey(type(), name), name);
  }
  SocketNode node = TRY(CreateSocketNode(task, name));
  absl::MutexLock lock(&unix_mutex);
  TRY(Claim(NodeKey(node.id), name));
  node_ = std::move(node);
  return {};
}

Result<> UnixSocket::Claim(std::string key, std::string name) {
  if (!port_->name.empty()) return Errno{EINVAL};
  if (!tables().names.try_emplace(key, port_).second) return Errno{EADDRINUSE};
  key_ = std::move(key);
  port_->name = std::move(name);
  return {};
}

void UnixSocket::Autobind() {
  for (unsigned tried = 0; port_->name.empty() && tried < kAutobindNames; ++tried) {
    const std::string name =
        absl::StrFormat("%c%05x", 0, ++tables().last_autobind % kAutobindNames);
    static_cast<void>(Claim(AbstractKey(type(), name), name));
  }
}

void UnixSocket::NameIfWanted() {
  if (port_->wants_credentials) Autobind();
}

Result<UnixSocket::Target> UnixSocket::Find(Task& task, const std::string& name) const {
  std::string key = AbstractKey(type(), name);
  if (name[0] != '\0') {
    const SocketNode node = TRY(FindSocketNode(task, name));
    if (node.granted_by_host) return Target{.on_host = true};
    key = NodeKey(node.id);
  }
  absl::MutexLock lock(&unix_mutex);
  const auto found = tables().names.find(key);
  if (found == tables().names.end()) return Errno{ECONNREFUSED};
  if (found->second->socket->type() != type()) return Errno{EPROTOTYPE};
  return Target{found->second};
}

Result<SocketAddress> UnixSocket::LocalAddress() {
  absl::MutexLock lock(&unix_mutex);
  return AddressOf(port_->name);
}

Result<SocketAddress> UnixSocket::PeerAddress() {
  absl::MutexLock lock(&unix_mutex);
  if (!peer_) return Errno{ENOTCONN};
  return AddressOf(peer_->name);
}

Result<Parcel> UnixSocket::Wrap(Task& task, const Ancillary& control) {
  const ucred self = {task.pid(), task.credentials().uid.real, task.credentials().gid.real};
  return Parcel{TRY(FilesInFlight::Launch(task, control.files)),
                control.credentials.value_or(self)};
}

void UnixSocket::Unwrap(const Parcel& parcel, Incoming& message) const {
  message.control.files = parcel.flight.files();
  if (port_->wants_credentials) message.control.credentials = parcel.sender;
}

Result<std::string> UnixSocket::GetOption(SocketOptionName option, size_t room) {
  if (option == SocketOptionName{SOL_SOCKET, SO_PEERCRED}) {
    absl::MutexLock lock(&unix_mutex);
    return BytesOf(peer_identity_.ids);
  }
  if (option == SocketOptionName{SOL_SOCKET, SO_PEERGROUPS}) {
    absl::MutexLock lock(&unix_mutex);
    if (!peer_identity_.groups) return Errno{ENODATA};
    std::string groups;
    for (const gid_t group : *peer_identity_.groups) groups += BytesOf(group);
    return groups;
  }
  if (option == SocketOptionName{SOL_SOCKET, SO_PASSCRED}) {
    return BytesOf(port_->wants_credentials ? 1 : 0);
  }
  return Socket::GetOption(option, room);
}

Result<> UnixSocket::SetOption(Task& task, SocketOptionName option, std::string_view value) {
  if (option != SocketOptionName{SOL_SOCKET, SO_PASSCRED}) {
    return Socket::SetOption(task, option, value);
  }
  port_->wants_credentials = TRY(ValueOf<int>(value)) != 0;
  return {};
}

}  // namespace kvmsbx
