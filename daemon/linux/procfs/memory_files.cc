// /proc/PID/mem and pagemap, whose offsets stand for addresses.
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/procfs/process_text.h"

namespace kvmsbx {
namespace {

// It reads as empty once the process has exited or executed another program.
class SpaceFile : public File {
 public:
  SpaceFile(int flags, const std::shared_ptr<AddressSpace>& space) : File(flags), space_(space) {}

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override {
    return Advance(TRY(ReadAt(task, buffer, position_)));
  }
  Result<size_t> Write(Task& task, const IoBuffer& buffer) override {
    return Advance(TRY(WriteAt(task, buffer, position_)));
  }

  Result<off_t> Seek(Task&, off_t offset, int whence) override {
    if (whence == SEEK_SET) return position_ = offset;
    if (whence == SEEK_CUR) return position_ += offset;
    return Errno{EINVAL};
  }

 protected:
  // `copy(space, room, done)` moves the bytes that follow the first `done` by way of `room`, which
  // never crosses a page of the file.
  template <typename Copy>
  Result<size_t> EachPage(Task& task, size_t size, uint64_t offset, Copy copy) {
    const std::shared_ptr<AddressSpace> space = space_.lock();
    char page[kPageSize];
    size_t done = 0;
    while (space && done < size && (done == 0 || !task.Interrupted())) {
      const std::span room(page, std::min(size - done, kPageSize - (offset + done) % kPageSize));
      const Result<size_t> copied = copy(*space, room, done);
      if (!copied.ok()) return done > 0 ? done : copied;
      done += *copied;
      if (*copied < room.size()) break;
    }
    return done;
  }

 private:
  size_t Advance(size_t size) {
    position_ += static_cast<off_t>(size);
    return size;
  }

  const std::weak_ptr<AddressSpace> space_;
  std::atomic<off_t> position_ = 0;
};

// Unlike Linux's, it does not override page protections.
class MemoryFile final : public SpaceFile {
 public:
  using SpaceFile::SpaceFile;

  Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t offset) override {
    const auto copy = [&](AddressSpace& space, auto room, size_t done) -> Result<size_t> {
      if (!space.ReadBytes(offset + done, room.data(), room.size()).ok()) return Errno{EIO};
      return buffer.Fill(room.data(), room.size(), done);
    };
    return EachPage(task, buffer.size(), offset, copy);
  }

  Result<size_t> WriteAt(Task& task, const IoBuffer& buffer, off_t offset) override {
    const auto copy = [&](AddressSpace& space, auto room, size_t done) -> Result<size_t> {
      const size_t size = TRY(buffer.Take(room.data(), room.size(), done));
      if (!space.WriteBytes(offset + done, room.data(), size).ok()) return Errno{EIO};
      return size;
    };
    return EachPage(task, buffer.size(), offset, copy);
  }
};

// A word for each page, which says only whether it is present.
class PageMapFile final : public SpaceFile {
 public:
  using SpaceFile::SpaceFile;

  Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t offset) override {
    constexpr uint64_t kWord = sizeof(uint64_t), kPresent = uint64_t{1} << 63;
    constexpr uint64_t kEnd = (uint64_t{1} << 47) / kPageSize * kWord;
    const uint64_t start = offset;
    if (start % kWord != 0 || buffer.size() % kWord != 0) return Errno{EINVAL};
    const auto copy = [&](AddressSpace& space, auto room, size_t done) {
      std::vector<uint64_t> words(room.size() / kWord);
      GuestAddr page = (start + done) / kWord * kPageSize;
      for (uint64_t& word : words) {
        word = space.Residency({page, kPageSize}).value_or({0}).front() ? kPresent : 0;
        page += kPageSize;
      }
      return buffer.Fill(words.data(), room.size(), done);
    };
    return EachPage(task, std::min(buffer.size(), kEnd - std::min(start, kEnd)), start, copy);
  }
};

}  // namespace

Result<std::shared_ptr<File>> OpenMemory(Task& reader, const Subject& subject, int flags) {
  return std::make_shared<MemoryFile>(flags, TRY(subject.Inspect(reader)).space);
}

Result<std::shared_ptr<File>> OpenPageMap(Task& reader, const Subject& subject, int flags) {
  return std::make_shared<PageMapFile>(flags, TRY(subject.Inspect(reader)).space);
}

}  // namespace kvmsbx
