#include "daemon/linux/dev/devices.h"

#include <linux/major.h>
#include <linux/random.h>
#include <sys/sysmacros.h>

#include "daemon/linux/dev/byte_sources.h"
#include "daemon/linux/dev/pty.h"
#include "daemon/linux/dev/pty_files.h"
#include "daemon/linux/procfs/tree.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

// The values are Linux's minor numbers.
enum class MemoryDevice { kNull = 3, kZero = 5, kFull = 7, kRandom = 8, kUrandom = 9 };

class MemoryFile final : public File {
 public:
  MemoryFile(int flags, MemoryDevice device) : File(flags), device_(device) {}

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override {
    if (device_ == MemoryDevice::kNull) return 0;
    return random() ? FillRandom(task, buffer) : FillZeros(task, buffer);
  }

  Result<size_t> Write(Task&, const IoBuffer& buffer) override {
    if (device_ == MemoryDevice::kFull) return Errno{ENOSPC};
    if (random() && buffer.size() > 0) TRY(buffer.Pin(Access::kRead));
    return buffer.size();
  }

  Result<size_t> ReadAt(Task& task, const IoBuffer& buffer, off_t) override {
    return Read(task, buffer);
  }
  Result<size_t> WriteAt(Task& task, const IoBuffer& buffer, off_t) override {
    return Write(task, buffer);
  }
  Result<off_t> Seek(Task&, off_t, int) override { return 0; }

  Result<int> Ioctl(Task& task, unsigned request, GuestAddr argument) override {
    if (!random()) return Errno{ENOTTY};
    if (request != RNDGETENTCNT) return Errno{_IOC_TYPE(request) == 'R' ? EPERM : EINVAL};
    TRY(task.memory().Write(GuestPtr<int>(argument), kEntropyBits));
    return 0;
  }

  Result<MapSource> Mappable() override {
    if (device_ != MemoryDevice::kZero) return Errno{ENODEV};
    return MapSource{.writable = writable()};
  }

 private:
  bool random() const { return device_ >= MemoryDevice::kRandom; }

  const MemoryDevice device_;
};

void AddDevice(Listing& out, std::string_view name, dev_t number, NodeSpec::Open open) {
  out.Add(name, {.mode = S_IFCHR | 0666, .device_number = number, .open = std::move(open)});
}

void AddMemoryDevice(Listing& out, std::string_view name, MemoryDevice device) {
  AddDevice(out, name, makedev(MEM_MAJOR, static_cast<unsigned>(device)),
            [device](Task&, int flags) { return std::make_shared<MemoryFile>(flags, device); });
}

void AddMultiplexer(Listing& out, const std::shared_ptr<PtyTable>& ptys) {
  AddDevice(out, "ptmx", makedev(TTYAUX_MAJOR, 2),
            [ptys](Task& task, int flags) { return OpenPtyMaster(task, *ptys, flags); });
}

void AddPty(Listing& out, const std::shared_ptr<Pty>& pty) {
  const Pty::Attributes attributes = pty->attributes();
  out.Add(std::to_string(pty->index()),
          {.mode = S_IFCHR | attributes.permissions,
           .owner = NodeOwner{attributes.uid, attributes.gid},
           .device_number = pty->terminal()->device(),
           .open = [pty](Task& task, int flags) { return OpenPtySlave(task, pty, flags); },
           .set_attributes =
               [pty](mode_t permissions, uid_t uid, gid_t gid) {
                 pty->SetAttributes({permissions, uid, gid});
               }});
}

}  // namespace

void ListDevices(Listing& out, const std::shared_ptr<PtyTable>& ptys) {
  AddMemoryDevice(out, "null", MemoryDevice::kNull);
  AddMemoryDevice(out, "zero", MemoryDevice::kZero);
  AddMemoryDevice(out, "full", MemoryDevice::kFull);
  AddMemoryDevice(out, "random", MemoryDevice::kRandom);
  AddMemoryDevice(out, "urandom", MemoryDevice::kUrandom);
  AddDevice(out, "tty", makedev(TTYAUX_MAJOR, 0),
            [ptys](Task& task, int flags) { return OpenControllingTerminal(task, *ptys, flags); });
  AddMultiplexer(out, ptys);
  out.Link("fd", "/proc/self/fd");
  out.Link("stdin", "/proc/self/fd/0");
  out.Link("stdout", "/proc/self/fd/1");
  out.Link("stderr", "/proc/self/fd/2");
  out.Directory("pts", nullptr);
  out.Directory("shm", nullptr);
}

void ListPtys(Listing& out, const std::shared_ptr<PtyTable>& ptys) {
  for (const std::shared_ptr<Pty>& pty : ptys->List()) AddPty(out, pty);
  AddMultiplexer(out, ptys);
}

}  // namespace kvmsbx
