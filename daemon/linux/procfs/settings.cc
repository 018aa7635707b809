// /proc/sys. All but the host's names are read-only, as in a container.
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <linux/limits.h>
#include <sys/random.h>

#include <climits>

#include "daemon/linux/dev/devices.h"
#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/memory_map.h"
#include "daemon/linux/net/socket.h"
#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

Result<std::string> NewUuid() {
  std::array<char, 16> bytes;
  TRY(HostResult(getrandom(bytes.data(), bytes.size(), 0)));
  std::string text = absl::BytesToHexString({bytes.data(), bytes.size()});
  text[12] = '4';                   // The version of a random UUID,
  text[16] = "89ab"[bytes[8] & 3];  // and its variant.
  for (const size_t dash : {8, 13, 18, 23}) text.insert(dash, "-");
  return text + "\n";
}

void ListRandom(Listing& out) {
  out.Generated("uuid", [](Task&) { return NewUuid(); });
  out.Generated("boot_id", [](Task&) {
    static const auto* const id = new Result<std::string>(NewUuid());
    return *id;
  });
  out.Number("entropy_avail", kEntropyBits);
  out.Number("poolsize", kEntropyBits);
}

void AddName(Listing& out, const char* name, std::string UtsNames::*field) {
  const auto generate = [field](Task& reader) {
    absl::MutexLock lock(&tasks_mutex);
    return reader.kernel().names.*field + "\n";
  };
  const auto store = [field](Task& writer, std::string_view text) {
    absl::MutexLock lock(&tasks_mutex);
    writer.kernel().names.*field = text.substr(0, std::min<size_t>(text.find('\n'), HOST_NAME_MAX));
    return Result<>();
  };
  out.Generated(name, generate, 0644, store);
}

void ListKernel(Listing& out) {
  AddName(out, "hostname", &UtsNames::host);
  AddName(out, "domainname", &UtsNames::domain);
  out.Text("arch", "x86_64\n");
  out.Text("ostype", "Linux\n");
  out.Text("osrelease", absl::StrCat(Kernel::kRelease, "\n"));
  out.Text("version", absl::StrCat(Kernel::kVersion, "\n"));
  out.Text("core_pattern", "core\n");
  out.Number("cap_last_cap", CAP_LAST_CAP);
  out.Number("dmesg_restrict", 0);
  out.Number("ngroups_max", NGROUPS_MAX);
  out.Number("overflowgid", 65534);
  out.Number("overflowuid", 65534);
  out.Number("pid_max", Kernel::kMaxPid);
  out.Number("randomize_va_space", 2);
  out.Number("tainted", 0);
  out.Number("threads-max", out.reader().kernel().max_tasks);
  out.Number("msgmax", ipc::kMsgMax);
  out.Number("msgmnb", ipc::kMsgMnb);
  out.Number("msgmni", ipc::kMsgMni);
  out.Number("shmall", ipc::kShmAll);
  out.Number("shmmax", ipc::kShmMax);
  out.Number("shmmni", ipc::kShmMni);
  out.Text("sem", absl::StrCat(ipc::kSemMsl, "\t", ipc::kSemMns, "\t", ipc::kSemOpm, "\t",
                               ipc::kSemMni, "\n"));
  out.Directory("random", ListRandom);
}

void ListMessageQueues(Listing& out) {
  out.Number("msg_max", ipc::kMqMessagesMax);
  out.Number("msgsize_max", ipc::kMqMessageSizeMax);
  out.Number("queues_max", ipc::kMqQueuesMax);
}

// These limits and those on pipes are the host's, which cannot be read from here: Linux's defaults
// stand for them.
void ListInotify(Listing& out) {
  out.Number("max_queued_events", 16384);
  out.Number("max_user_instances", 128);
  out.Number("max_user_watches", 8192);
}

void ListFs(Listing& out) {
  out.Directory("inotify", ListInotify);
  out.Number("pipe-user-pages-soft", 16384);
  out.Number("aio-max-nr", 65536);
  out.Number("file-max", out.reader().kernel().max_open_files);
  out.Number("nr_open", out.reader().kernel().max_open_files);
  out.Number("pipe-max-size", 1 << 20);
  out.Number("suid_dumpable", 0);
  out.Directory("mqueue", ListMessageQueues);
}

void ListVm(Listing& out) {
  out.Number("max_map_count", MemoryMap::kMaxMappings);
  out.Number("mmap_min_addr", MemoryMap::kLowest);
  out.Number("nr_hugepages", 0);
  out.Number("overcommit_memory", 1);  // Mappings are never refused for want of memory.
  out.Number("overcommit_ratio", 50);
  out.Number("swappiness", 0);
}

void ListSockets(Listing& out) {
  out.Number("somaxconn", SOMAXCONN);
  out.Number("rmem_default", Socket::kDefaultBufferBytes);
  out.Number("wmem_default", Socket::kDefaultBufferBytes);
}

void ListNet(Listing& out) {
  out.Directory("core", ListSockets);
  out.Directory("ipv4", [](Listing& in) { in.Text("ip_local_port_range", "32768\t60999\n"); });
  out.Directory("ipv6", [](Listing& in) { in.Number("bindv6only", 0); });
}

}  // namespace

void ListSettings(Listing& out) {
  out.Directory("fs", ListFs);
  out.Directory("kernel", ListKernel);
  out.Directory("net", ListNet);
  out.Directory("vm", ListVm);
}

}  // namespace kvmsbx
