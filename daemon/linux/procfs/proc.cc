// The top of /proc: the files about the sandbox as a whole.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "daemon/linux/ipc/system_v.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/net/proc_net.h"
#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/procfs/processors.h"
#include "daemon/linux/system_state.h"
#include "daemon/linux/task/task.h"
#include "daemon/linux/time/ticks.h"

namespace kvmsbx {
namespace {

struct TaskCounts {
  size_t running = 0;
  size_t total = 0;
  pid_t last_pid = 0;
};

TaskCounts CountTasks(const Kernel& kernel) {
  absl::MutexLock lock(&tasks_mutex);
  TaskCounts counts = {.total = kernel.tasks.size(), .last_pid = kernel.last_pid};
  for (const auto& [tid, task] : kernel.tasks) counts.running += task->StateLetter() == 'R';
  return counts;
}

// Whatever the guests have not used of the processors' time.
Nanos IdleTime(const Kernel& kernel, const ResourceUsage& used) {
  return std::max<Nanos>(Uptime() * kernel.cpu_count() - used.user_time - used.system_time, 0);
}

Result<std::string> StatText(Task& reader) {
  const Kernel& kernel = reader.kernel();
  const ResourceUsage used = kernel.TotalUsage();
  const Nanos idle = IdleTime(kernel, used);
  const auto times = [&](int share) {
    return absl::StrFormat(" %d 0 %d %d 0 0 0 0 0 0\n", ToTicks(used.user_time / share),
                           ToTicks(used.system_time / share), ToTicks(idle / share));
  };
  std::string text = "cpu " + times(1);
  for (int cpu = 0; cpu < kernel.cpu_count(); ++cpu) {
    absl::StrAppend(&text, "cpu", cpu, times(kernel.cpu_count()));
  }
  const TaskCounts counts = CountTasks(kernel);
  absl::StrAppendFormat(
      &text, "intr 0\nctxt %u\nbtime %d\nprocesses %d\nprocs_running %u\nprocs_blocked 0\n",
      used.sleeps, (RealtimeNow() - Uptime()) / kSecond, counts.last_pid, counts.running);
  return text + "softirq 0\n";
}

Result<std::string> UptimeText(Task& reader) {
  const Nanos idle = IdleTime(reader.kernel(), reader.kernel().TotalUsage());
  const auto seconds = [](Nanos time) {
    return absl::StrFormat("%d.%02d", time / kSecond, ToTicks(time % kSecond));
  };
  return absl::StrCat(seconds(Uptime()), " ", seconds(idle), "\n");
}

Result<std::string> LoadText(Task& reader) {
  const TaskCounts counts = CountTasks(reader.kernel());
  return absl::StrFormat("0.00 0.00 0.00 %u/%u %d\n", counts.running, counts.total,
                         counts.last_pid);
}

// The page cache is the host's, so all that is in use is anonymous.
Result<std::string> MeminfoText(Task& reader) {
  const auto [total, free] = SystemMemory::Of(reader.kernel());
  const uint64_t used = total - free;
  const std::pair<const char*, uint64_t> lines[] = {
      {"MemTotal:", total},    {"MemFree:", free},
      {"MemAvailable:", free}, {"Buffers:", 0},
      {"Cached:", 0},          {"SwapCached:", 0},
      {"Active:", used},       {"Inactive:", 0},
      {"Active(anon):", used}, {"Inactive(anon):", 0},
      {"Active(file):", 0},    {"Inactive(file):", 0},
      {"Unevictable:", 0},     {"Mlocked:", 0},
      {"SwapTotal:", 0},       {"SwapFree:", 0},
      {"Dirty:", 0},           {"Writeback:", 0},
      {"AnonPages:", used},    {"Mapped:", 0},
      {"Shmem:", 0},           {"Slab:", 0},
      {"SReclaimable:", 0},    {"SUnreclaim:", 0},
      {"CommitLimit:", total}, {"Committed_AS:", used},
      {"AnonHugePages:", 0}};
  std::string text;
  for (const auto& [label, bytes] : lines) {
    absl::StrAppendFormat(&text, "%-16s%8u kB\n", label, bytes >> 10);
  }
  return text +
         "HugePages_Total:       0\nHugePages_Free:        0\nHugePages_Rsvd:        0\n"
         "HugePages_Surp:        0\nHugepagesize:       2048 kB\n";
}

Result<std::string> VmstatText(Task& reader) {
  const auto [total, free] = SystemMemory::Of(reader.kernel());
  return absl::StrFormat(
      "nr_free_pages %u\nnr_anon_pages %u\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n"
      "pgfault %u\npgmajfault 0\n",
      free / kPageSize, (total - free) / kPageSize, reader.kernel().TotalUsage().page_faults);
}

void ListSystemV(Listing& out) {
  out.Generated("msg", [](Task&) { return ipc::ListMessageQueues(); });
  out.Generated("sem", [](Task&) { return ipc::ListSemaphores(); });
  out.Generated("shm", [](Task&) { return ipc::ListSegments(); });
}

void ListTerminalDrivers(Listing& out) {
  out.Text("drivers",
           "/dev/tty             /dev/tty        5       0 system:/dev/tty\n"
           "/dev/ptmx            /dev/ptmx       5       2 system\n"
           "pty_slave            /dev/pts      136 0-1048575 pty:slave\n"
           "pty_master           /dev/ptm      128 0-1048575 pty:master\n");
}

}  // namespace

void ListProc(Listing& out) {
  ListProcesses(out);
  if (out.found()) return;
  out.Generated("config.gz", PackedFeatures);
  out.Generated("cpuinfo", [](Task& reader) { return CpuinfoText(reader.kernel()); });
  out.Generated("loadavg", LoadText);
  out.Generated("meminfo", MeminfoText);
  out.Generated("stat", StatText);
  out.Generated("uptime", UptimeText);
  out.Generated("vmstat", VmstatText);
  out.Text("version", absl::StrCat("Linux version ", Kernel::kRelease, " (kvmsbx) (kvmsbx) ",
                                   Kernel::kVersion, "\n"));
  out.Text("cmdline", "\n");
  out.Text("devices",
           "Character devices:\n  1 mem\n  5 /dev/tty\n  5 /dev/ptmx\n128 ptm\n136 pts\n\n"
           "Block devices:\n");
  out.Text("filesystems", "nodev\t" + absl::StrJoin(kFilesystemNames, "\nnodev\t") + "\n");
  out.Text("partitions", "major minor  #blocks  name\n\n");
  out.Text("swaps", "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n");
  for (const char* empty : {"diskstats", "modules"}) out.Text(empty, "");
  out.Link("mounts", "self/mounts");
  out.Link("net", "self/net");
  out.Directory("sys", ListSettings);
  out.Directory("sysvipc", ListSystemV);
  out.Directory("tty", ListTerminalDrivers);
}

void ListNetwork(Listing& out) {
  for (const std::string_view name : kProcNetFiles) {
    out.Generated(name, [name](Task&) { return ProcNetFile(name); });
  }
}

}  // namespace kvmsbx
