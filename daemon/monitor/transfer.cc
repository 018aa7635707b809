#include "daemon/monitor/transfer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <linux/magic.h>

#include <algorithm>

#include "daemon/linux/fs/attributes.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/names.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"
#include "policy/mistake.h"
#include "proto/supervisor_client.h"

namespace kvmsbx {
namespace {

using Entry = v1::FileChunk::Entry;
using FilePtr = std::shared_ptr<File>;

constexpr size_t kChunkBytes = 256 << 10;
constexpr mode_t kPermissions = 01777;
// A FIFO that the guest swaps in must not block the copy.
constexpr int kOpenFlags = O_NONBLOCK | O_NOCTTY;

std::string Join(const std::string& directory, const std::string& name) {
  return directory.empty() || name.empty() ? directory + name : directory + "/" + name;
}

class Copier {
 public:
  Copier(Kernel& kernel, absl::Mutex& view_mutex, const v1::User& owner, const Channel& peer)
      : view_mutex_(view_mutex), peer_(peer) {
    Credentials credentials = Credentials::For(owner.uid(), owner.gid());
    credentials.effective = credentials.permitted = Credentials::kAllCapabilities;
    task_ = std::make_shared<Task>(std::make_shared<Process>(kernel, 1), 1,
                                   std::make_shared<const Credentials>(credentials));
    const absl::ReaderMutexLock lock(&view_mutex_);
    task_->SetResources({.files = std::make_shared<FdTable>(), .fs = kernel.vfs().NewContext()});
    task_->fs().SetUmask(0);
  }

  absl::Status Download(const std::string& top) {
    // Depth first, with no recursion: the guest chooses the depth.
    for (std::vector<std::string> pending = {""}; !pending.empty();) {
      const std::string relative = std::move(pending.back());
      pending.pop_back();
      const Path path{.text = Join(top, relative), .follow = relative.empty()};
      const auto entry = Step(path.text, [&] { return Describe(path); });
      // What the guest removes meanwhile, and what is no file, is left out of a tree.
      if (!relative.empty() && (absl::IsNotFound(entry.status()) || (entry.ok() && !*entry)))
        continue;
      RETURN_IF_ERROR(entry.status());
      if (!*entry) return Mistake(top, "is not a regular file or directory");

      internal::TransferPiece piece;
      Entry& sent = *piece.mutable_chunk()->mutable_entry() = **entry;
      sent.set_path(relative);
      RETURN_IF_ERROR(peer_.Send(piece));
      if (S_ISREG(sent.mode())) RETURN_IF_ERROR(SendData(path.text));
      if (!S_ISDIR(sent.mode())) continue;
      const auto names = TRY_STATUS(Step(path.text, [&] { return List(path.text); }));
      for (const std::string& name : names) pending.push_back(Join(relative, name));
    }
    return absl::OkStatus();
  }

  absl::Status Upload(std::string top, const std::string& name) {
    const auto there = Step(top, [&] { return StatPath(*task_, {top}); });
    if (there.ok() && S_ISDIR(there->st_mode)) top = Join(top, name);
    std::string path;
    Entry entry;
    FilePtr file;
    for (internal::TransferPiece piece;;) {
      RETURN_IF_ERROR(peer_.Receive(piece));
      if (file && (piece.has_end() || piece.chunk().has_entry())) {
        RETURN_IF_ERROR(Step(path, [&] { return Finish(path, entry); }).status());
        file = nullptr;
      }
      if (piece.has_end()) return FromProto(piece.end());
      if (piece.chunk().has_entry()) {
        entry = piece.chunk().entry();
        for (const absl::string_view part : absl::StrSplit(entry.path(), '/')) {
          if (part == "..") return Mistake(entry.path(), "leads out of the tree");
        }
        path = Join(top, entry.path());
        file = TRY_STATUS(Step(path, [&] { return Create(path, entry); }));
      }
      std::string& data = *piece.mutable_chunk()->mutable_data();
      if (!file && !data.empty()) return absl::InvalidArgumentError("data came for no file");
      for (size_t done = 0; done < data.size();) {
        const IoBuffer rest(data.data() + done, data.size() - done);
        done += TRY_STATUS(Step(path, [&] { return Move(*file, &File::Write, rest); }));
      }
    }
  }

 private:
  template <typename Work>
  auto Step(const std::string& path, Work work) -> absl::StatusOr<decltype(*work())> {
    if (path.size() >= PATH_MAX || path.find('\0') != std::string::npos) {
      return Mistake(path, "is too long or holds a NUL byte");
    }
    const absl::ReaderMutexLock lock(&view_mutex_);
    auto result = work();
    if (!result.ok()) return absl::ErrnoToStatus(static_cast<int>(result.error()), Printable(path));
    return *std::move(result);
  }

  // Nothing for what cannot be copied.
  Result<std::optional<Entry>> Describe(const Path& path) {
    const long type = TRY(StatFilesystem(TRY(Resolve(*task_, path)))).f_type;
    const FileStatus status = TRY(StatPath(*task_, path));
    const mode_t mode = status.st_mode;
    if (type == PROC_SUPER_MAGIC || type == SYSFS_MAGIC ||
        !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode))) {
      return std::nullopt;
    }
    Entry entry;
    entry.set_mode(mode & (S_IFMT | kPermissions));
    entry.set_mtime_seconds(status.st_mtime);
    if (S_ISLNK(mode)) entry.set_link_target(TRY(ReadLink(*task_, path)));
    return entry;
  }

  // In reverse order.
  Result<std::vector<std::string>> List(const std::string& path) {
    const FilePtr directory = TRY(OpenAt(*task_, AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
    std::vector<std::string> names;
    for (bool more = true; std::exchange(more, false);) {
      TRY(directory->ReadDirectory(*task_, kChunkBytes,
                                   [&](std::string_view name, ino_t, int, off_t) {
                                     if (name != "." && name != "..") names.emplace_back(name);
                                     return more = true;
                                   }));
    }
    std::sort(names.rbegin(), names.rend());
    return names;
  }

  Result<FilePtr> OpenRegular(const std::string& path, int flags, mode_t mode = 0) {
    FilePtr file = TRY(OpenAt(*task_, AT_FDCWD, path, flags | kOpenFlags, mode));
    if (!S_ISREG(TRY(file->Stat(*task_)).st_mode)) return Errno{EINVAL};
    return file;
  }

  Result<size_t> Move(File& file, Result<size_t> (File::*move)(Task&, const IoBuffer&),
                      const IoBuffer& buffer) {
    if (file.revoked()) return Errno{EACCES};
    return (file.*move)(*task_, buffer);
  }

  absl::Status SendData(const std::string& path) {
    const FilePtr file = TRY_STATUS(Step(path, [&] { return OpenRegular(path, O_RDONLY); }));
    internal::TransferPiece piece;
    for (std::string& data = *piece.mutable_chunk()->mutable_data();;) {
      data.resize(kChunkBytes);
      const IoBuffer buffer(data.data(), data.size());
      data.resize(TRY_STATUS(Step(path, [&] { return Move(*file, &File::Read, buffer); })));
      if (data.empty()) return absl::OkStatus();
      RETURN_IF_ERROR(peer_.Send(piece));
    }
  }

  // Null unless it is a regular file.
  Result<FilePtr> Create(const std::string& text, const Entry& entry) {
    const Path path{.text = text, .follow = entry.path().empty()};
    const mode_t permissions = entry.mode() & kPermissions;
    const Result<FileStatus> existing = StatPath(*task_, path);
    if (S_ISDIR(entry.mode())) {
      if (!existing.ok() || !S_ISDIR(existing->st_mode))
        TRY(MakeDirectory(*task_, path, permissions));
      return nullptr;
    }
    if (!S_ISREG(entry.mode()) && !S_ISLNK(entry.mode())) return Errno{EINVAL};
    if (existing.ok() && (S_ISLNK(existing->st_mode) || S_ISLNK(entry.mode()))) {
      TRY(RemoveName(*task_, path, false));
    }
    if (S_ISREG(entry.mode())) return OpenRegular(text, O_WRONLY | O_CREAT | O_TRUNC, permissions);
    TRY(MakeSymlink(*task_, entry.link_target(), path));
    return nullptr;
  }

  // Gives whether the file took its mode and time; another user's does not.
  Result<bool> Finish(const std::string& path, const Entry& entry) {
    const Location location = TRY(Resolve(*task_, {path}));
    const timespec modified{entry.mtime_seconds(), entry.mtime_seconds() == 0 ? UTIME_OMIT : 0};
    return ChangeMode(*task_, location, entry.mode() & kPermissions).ok() &&
           ChangeTimes(*task_, location, {{{0, UTIME_OMIT}, modified}}).ok();
  }

  absl::Mutex& view_mutex_;
  const Channel& peer_;
  std::shared_ptr<Task> task_;
};

}  // namespace

void ServeTransfer(Kernel& kernel, absl::Mutex& view_mutex, const v1::User& owner,
                   const internal::Transfer& transfer, const Channel& peer) {
  Copier copier(kernel, view_mutex, owner, peer);
  internal::TransferPiece end;
  *end.mutable_end() = ToProto(transfer.upload() ? copier.Upload(transfer.path(), transfer.name())
                                                 : copier.Download(transfer.path()));
  peer.Send(end).IgnoreError();
}

}  // namespace kvmsbx
