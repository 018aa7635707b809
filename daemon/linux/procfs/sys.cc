// The parts of /sys that runtimes and tools read: processors, the one node, and the loopback.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <net/if.h>
#include <net/if_arp.h>

#include "daemon/linux/kernel.h"
#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/procfs/processors.h"
#include "daemon/linux/system_state.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kHugePageSize = 2 << 20;

// Linux shows most sets of processors in both forms.
void AddSet(Listing& out, const char* mask_name, const char* list_name, const cpu_set_t& set) {
  out.Text(mask_name, ProcessorMask(out.reader().kernel(), set) + "\n");
  out.Text(list_name, ProcessorList(set) + "\n");
}

cpu_set_t OneProcessor(int cpu) {
  cpu_set_t set = {};
  CPU_SET(cpu, &set);
  return set;
}

void ListTopology(Listing& out, int cpu) {
  const cpu_set_t all = AllProcessors(out.reader().kernel());
  out.Number("physical_package_id", 0);
  out.Number("die_id", 0);
  out.Number("core_id", cpu);
  AddSet(out, "thread_siblings", "thread_siblings_list", OneProcessor(cpu));
  AddSet(out, "core_cpus", "core_cpus_list", OneProcessor(cpu));
  AddSet(out, "core_siblings", "core_siblings_list", all);
  AddSet(out, "package_cpus", "package_cpus_list", all);
}

void ListCache(Listing& out, int cpu, const ProcessorCache& cache) {
  out.Number("id", cache.shared ? 0 : cpu);
  out.Number("level", cache.level);
  out.Text("type", absl::StrCat(cache.type, "\n"));
  out.Text("size", absl::StrCat(cache.size >> 10, "K\n"));
  out.Number("coherency_line_size", cache.line_size);
  out.Number("ways_of_associativity", cache.ways);
  out.Number("number_of_sets", cache.sets);
  AddSet(out, "shared_cpu_map", "shared_cpu_list",
         cache.shared ? AllProcessors(out.reader().kernel()) : OneProcessor(cpu));
}

void ListCaches(Listing& out, int cpu) {
  int index = 0;
  for (const ProcessorCache& cache : ProcessorCaches()) {
    out.Directory(absl::StrCat("index", index++), [=](Listing& in) { ListCache(in, cpu, cache); });
  }
}

void ListProcessor(Listing& out, int cpu) {
  out.Number("online", 1);
  out.Link("node0", "../../node/node0");
  out.Directory("topology", [cpu](Listing& in) { ListTopology(in, cpu); });
  out.Directory("cache", [cpu](Listing& in) { ListCaches(in, cpu); });
}

void ListProcessors(Listing& out) {
  const Kernel& kernel = out.reader().kernel();
  const std::string all = ProcessorList(AllProcessors(kernel)) + "\n";
  for (const char* name : {"online", "possible", "present"}) out.Text(name, all);
  for (const char* name : {"offline", "isolated"}) out.Text(name, "\n");
  out.Number("kernel_max", CPU_SETSIZE - 1);
  for (int cpu = 0; cpu < kernel.cpu_count(); ++cpu) {
    out.Directory(absl::StrCat("cpu", cpu), [cpu](Listing& in) { ListProcessor(in, cpu); });
  }
}

Result<std::string> NodeMemoryText(Task& reader) {
  const SystemMemory memory = SystemMemory::Of(reader.kernel());
  return absl::StrFormat(
      "Node 0 MemTotal:       %8u kB\nNode 0 MemFree:        %8u kB\n"
      "Node 0 MemUsed:        %8u kB\n",
      memory.total >> 10, memory.free >> 10, (memory.total - memory.free) >> 10);
}

void ListNode(Listing& out) {
  constexpr int kLocalDistance = 10;
  AddSet(out, "cpumap", "cpulist", AllProcessors(out.reader().kernel()));
  out.Number("distance", kLocalDistance);
  out.Generated("meminfo", NodeMemoryText);
  for (int cpu = 0; cpu < out.reader().kernel().cpu_count(); ++cpu) {
    out.Link(absl::StrCat("cpu", cpu), absl::StrCat("../../cpu/cpu", cpu));
  }
}

void ListNodes(Listing& out) {
  for (const char* name : {"online", "possible", "has_cpu", "has_memory"}) out.Number(name, 0);
  out.Directory("node0", ListNode);
}

void ListLoopback(Listing& out) {
  constexpr int kMtu = 65536;
  out.Text("address", "00:00:00:00:00:00\n");
  out.Text("flags", absl::StrFormat("%#x\n", IFF_UP | IFF_LOOPBACK));
  out.Text("operstate", "unknown\n");
  out.Number("ifindex", 1);
  out.Number("mtu", kMtu);
  out.Number("type", ARPHRD_LOOPBACK);
}

// A directory that holds nothing but the directory `name`.
NodeSpec::Fill Only(const char* name, NodeSpec::Fill fill) {
  return [name, fill = std::move(fill)](Listing& out) { out.Directory(name, fill); };
}

void ListHugePages(Listing& out) {
  out.Text("enabled", "always [madvise] never\n");
  out.Number("hpage_pmd_size", kHugePageSize);
}

void ListSystemDevices(Listing& out) {
  out.Directory("cpu", ListProcessors);
  out.Directory("node", ListNodes);
}

}  // namespace

void ListSys(Listing& out) {
  out.Directory("block", nullptr);
  out.Directory("class", Only("net", Only("lo", ListLoopback)));
  out.Directory("devices", Only("system", ListSystemDevices));
  out.Directory("fs", Only("cgroup", nullptr));
  out.Directory("kernel", Only("mm", Only("transparent_hugepage", ListHugePages)));
}

}  // namespace kvmsbx
