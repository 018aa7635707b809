#include "daemon/linux/fs/fd_table.h"

#include <algorithm>
#include <bit>

#include "daemon/linux/fs/file.h"
#include "daemon/linux/fs/locks.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {

FdTable::Reservation::Reservation(Reservation&& other) noexcept
    : table_(std::exchange(other.table_, nullptr)), fd_(other.fd_) {}

FdTable::Reservation::~Reservation() {
  if (!table_) return;
  absl::MutexLock lock(&table_->mutex_);
  table_->Vacate(fd_);
}

int FdTable::Reservation::Install(std::shared_ptr<File> file, bool close_on_exec) {
  FdTable* table = std::exchange(table_, nullptr);
  absl::MutexLock lock(&table->mutex_);
  table->slots_[fd_] = {std::move(file), close_on_exec};
  return fd_;
}

FdTable::~FdTable() { CloseRange(0, ~0U, false); }

bool FdTable::IsOpen(int fd) const {
  return static_cast<size_t>(fd) < slots_.size() && slots_[fd].file;
}

Result<std::shared_ptr<File>> FdTable::GetAny(int fd) const {
  absl::MutexLock lock(&mutex_);
  if (!IsOpen(fd)) return Errno{EBADF};
  return slots_[fd].file;
}

Result<std::shared_ptr<File>> FdTable::Get(int fd) const {
  std::shared_ptr<File> file = TRY(GetAny(fd));
  if (file->path_only()) return Errno{EBADF};
  if (file->revoked()) return Errno{EACCES};
  return file;
}

Result<int> FdTable::FindFree(Task& task, int lowest) {
  size_t fd = std::max<size_t>(lowest, first_free_);
  const bool from_first = fd == first_free_;
  while (fd < slots_.size() && (slots_[fd].file || slots_[fd].reserved)) ++fd;
  if (fd >= task.process().Limit(RLIMIT_NOFILE)) return Errno{EMFILE};
  if (from_first) first_free_ = fd + 1;
  if (fd >= slots_.size()) slots_.resize(fd + 1);
  return static_cast<int>(fd);
}

Result<int> FdTable::Add(Task& task, std::shared_ptr<File> file, bool close_on_exec, int lowest) {
  absl::MutexLock lock(&mutex_);
  const int fd = TRY(FindFree(task, lowest));
  slots_[fd] = {std::move(file), close_on_exec};
  return fd;
}

Result<FdTable::Reservation> FdTable::Reserve(Task& task, int lowest) {
  absl::MutexLock lock(&mutex_);
  const int fd = TRY(FindFree(task, lowest));
  slots_[fd].reserved = true;
  return Reservation(this, fd);
}

Result<> FdTable::Install(int fd, std::shared_ptr<File> file, bool close_on_exec) {
  std::shared_ptr<File> old;
  {
    absl::MutexLock lock(&mutex_);
    if (static_cast<size_t>(fd) >= slots_.size()) slots_.resize(fd + 1);
    if (slots_[fd].reserved) return Errno{EBUSY};
    old = std::exchange(slots_[fd], {std::move(file), close_on_exec}).file;
  }
  if (old) Closed(old);
  return {};
}

std::shared_ptr<File> FdTable::Vacate(size_t fd) {
  first_free_ = std::min(first_free_, fd);
  return std::exchange(slots_[fd], {}).file;
}

void FdTable::Closed(const std::shared_ptr<File>& file) const { ReleaseRecordLocks(*file, *this); }

Result<> FdTable::Close(int fd) {
  std::shared_ptr<File> file;
  {
    absl::MutexLock lock(&mutex_);
    if (!IsOpen(fd)) return Errno{EBADF};
    file = Vacate(fd);
  }
  Closed(file);
  return {};
}

void FdTable::CloseRange(unsigned first, unsigned last, bool only_mark) {
  std::vector<std::shared_ptr<File>> closed;
  {
    absl::MutexLock lock(&mutex_);
    for (size_t fd = first; fd <= last && fd < slots_.size(); ++fd) {
      if (!slots_[fd].file) continue;
      slots_[fd].close_on_exec = true;
      if (!only_mark) closed.push_back(Vacate(fd));
    }
  }
  for (const auto& file : closed) Closed(file);
}

void FdTable::CloseOnExec() {
  for (const Entry& entry : List()) {
    if (entry.close_on_exec) (void)Close(entry.fd);
  }
}

Result<bool> FdTable::GetCloseOnExec(int fd) const {
  absl::MutexLock lock(&mutex_);
  if (!IsOpen(fd)) return Errno{EBADF};
  return slots_[fd].close_on_exec;
}

Result<> FdTable::SetCloseOnExec(int fd, bool close_on_exec) {
  absl::MutexLock lock(&mutex_);
  if (!IsOpen(fd)) return Errno{EBADF};
  slots_[fd].close_on_exec = close_on_exec;
  return {};
}

std::shared_ptr<FdTable> FdTable::Clone() const {
  std::vector<Slot> slots;
  {
    absl::MutexLock lock(&mutex_);
    slots = slots_;
  }
  for (Slot& slot : slots) slot.reserved = false;
  auto copy = std::make_shared<FdTable>();
  absl::MutexLock lock(&copy->mutex_);
  copy->slots_ = std::move(slots);
  return copy;
}

std::vector<FdTable::Entry> FdTable::List() const {
  std::vector<Entry> entries;
  absl::MutexLock lock(&mutex_);
  for (int fd = 0; const Slot& slot : slots_) {
    if (slot.file) entries.push_back({fd, slot.file, slot.close_on_exec});
    ++fd;
  }
  return entries;
}

size_t FdTable::capacity() const {
  constexpr size_t kSmallest = 64;
  absl::MutexLock lock(&mutex_);
  return std::bit_ceil(std::max(slots_.size(), kSmallest));
}

std::shared_ptr<File> FsContext::root() const {
  absl::MutexLock lock(&mutex_);
  return root_;
}

std::shared_ptr<File> FsContext::cwd() const {
  absl::MutexLock lock(&mutex_);
  return cwd_;
}

void FsContext::SetRoot(std::shared_ptr<File> root) {
  absl::MutexLock lock(&mutex_);
  root_.swap(root);
}

void FsContext::SetCwd(std::shared_ptr<File> cwd) {
  absl::MutexLock lock(&mutex_);
  cwd_.swap(cwd);
}

std::shared_ptr<FsContext> FsContext::Clone() const {
  auto copy = std::make_shared<FsContext>(root(), cwd());
  copy->SetUmask(umask());
  return copy;
}

}  // namespace kvmsbx
