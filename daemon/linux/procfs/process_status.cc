// The files of /proc/PID that describe a task's state.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "daemon/linux/dev/terminal.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/procfs/process_text.h"
#include "daemon/linux/procfs/processors.h"
#include "daemon/linux/time/ticks.h"

namespace kvmsbx {
namespace {

// What is shown of a task, copied under one hold of tasks_mutex. The defaults are init's.
struct Snapshot {
  std::string name = "init";
  char state = 'S';
  pid_t parent = 0, group = 0, session = 0, foreground = -1;
  dev_t terminal = 0;
  Credentials credentials;
  ResourceUsage usage, children_usage;
  Nanos start_time = 0;
  size_t threads = 1;
  int nice = 0, policy = 0, exit_signal = 0, exit_status = 0;
  cpu_set_t affinity = {};
  bool no_new_privileges = false;
  size_t queued_signals = 0;
  SignalSet pending = 0, shared_pending = 0, blocked = 0, ignored = 0, caught = 0;
  rlim_t signal_limit = 0, resident_limit = 0;
};

void CopyProcess(const Process& process, Snapshot& to) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (process.parent != nullptr) to.parent = process.parent->pid();
  to.group = process.group->id;
  to.session = process.group->session->id;
  if (const Terminal* terminal = Terminal::Of(process)) {
    to.terminal = terminal->device();
    to.foreground = process.group->session->foreground;
  }
  to.children_usage = process.children_usage;
  to.start_time = process.start_time();
  to.threads = std::max<size_t>(process.tasks.size(), 1);
  to.exit_signal = process.exit_signal;
  to.exit_status = process.exit_status;
  to.queued_signals = process.signals.size();
  to.shared_pending = process.signals.pending();
  to.signal_limit = process.Limit(RLIMIT_SIGPENDING);
  to.resident_limit = process.Limit(RLIMIT_RSS);
  for (int signal = 1; process.actions != nullptr && signal <= kMaxSignal; ++signal) {
    const uint64_t handler = (*process.actions)[signal].handler;
    if (handler == SignalAction::kDefault) continue;
    (handler == SignalAction::kIgnore ? to.ignored : to.caught) |= SignalBit(signal);
  }
}

Result<Snapshot> TakeSnapshot(Task& reader, const Subject& subject) {
  absl::MutexLock lock(&tasks_mutex);
  const Subject::Found found = TRY(subject.Find(reader));
  Snapshot to = {.credentials = found.credentials(), .affinity = AllProcessors(reader.kernel())};
  CopyProcess(found.process, to);
  if (const Task* task = found.task) {
    to.name = task->name;
    to.state = task->StateLetter();
    to.usage = subject.whole_process() ? found.process.Usage() : task->Usage();
    to.nice = task->nice;
    to.policy = task->scheduling_policy;
    to.affinity = task->affinity;
    to.no_new_privileges = task->no_new_privileges;
    to.queued_signals += task->signals.size();
    to.pending = task->signals.pending();
    if (to.state != 'Z') to.blocked = task->blocked_signals();
  }
  return to;
}

const char* StateName(char letter) {
  switch (letter) {
    case 'R':
      return "running";
    case 'T':
      return "stopped";
    case 'Z':
      return "zombie";
    default:
      return "sleeping";
  }
}

std::string IdsLine(const char* label, const Credentials::Ids& ids) {
  return absl::StrFormat("%s:\t%u\t%u\t%u\t%u\n", label, ids.real, ids.effective, ids.saved,
                         ids.filesystem);
}

std::string LimitText(rlim_t limit) {
  return limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit);
}

}  // namespace

Result<std::string> StatText(Task& reader, const Subject& subject) {
  constexpr int kBasePriority = 20;
  constexpr SignalSet kOldSignals = 0x7fffffff;
  const Snapshot task = TRY(TakeSnapshot(reader, subject));
  const std::shared_ptr<AddressSpace> space = TRY(subject.Resources(reader)).space;
  const MemoryUsage memory = space ? space->Usage() : MemoryUsage{};
  const ProgramLayout hidden;
  const ProgramLayout& layout = space && subject.Inspect(reader).ok() ? space->layout() : hidden;
  int processor = 0;
  while (processor < CPU_SETSIZE - 1 && !CPU_ISSET(processor, &task.affinity)) ++processor;

  std::string text =
      absl::StrFormat("%d (%s) %c %d %d %d %u %d 0 ", subject.tid(), task.name, task.state,
                      task.parent, task.group, task.session, task.terminal, task.foreground);
  absl::StrAppendFormat(&text, "%u %u 0 0 %d %d %d %d ", task.usage.page_faults,
                        task.children_usage.page_faults, ToTicks(task.usage.user_time),
                        ToTicks(task.usage.system_time), ToTicks(task.children_usage.user_time),
                        ToTicks(task.children_usage.system_time));
  absl::StrAppendFormat(&text, "%d %d %u 0 %d %u %u %u ", kBasePriority + task.nice, task.nice,
                        task.threads, ToTicks(task.start_time), memory.mapped_bytes,
                        (memory.anonymous_bytes + memory.file_bytes) / kPageSize,
                        task.resident_limit);
  absl::StrAppendFormat(&text, "%u %u %u 0 0 %u %u %u %u 0 0 0 %d %d 0 %d 0 0 0 ",
                        layout.code_start, layout.code_end, layout.stack_start,
                        task.pending & kOldSignals, task.blocked & kOldSignals,
                        task.ignored & kOldSignals, task.caught & kOldSignals, task.exit_signal,
                        processor, task.policy);
  absl::StrAppendFormat(&text, "%u %u %u %u %u %u %u %d\n", layout.data_start, layout.data_end,
                        layout.heap_start, layout.args_start, layout.args_end, layout.env_start,
                        layout.env_end, task.exit_status);
  return text;
}

Result<std::string> StatusText(Task& reader, const Subject& subject) {
  const Snapshot task = TRY(TakeSnapshot(reader, subject));
  const TaskResources resources = TRY(subject.Resources(reader));
  const Credentials& who = task.credentials;

  std::string text = absl::StrCat(
      "Name:\t", absl::StrReplaceAll(task.name, {{"\\", "\\\\"}, {"\n", "\\n"}}), "\n");
  if (resources.fs) absl::StrAppendFormat(&text, "Umask:\t%04o\n", resources.fs->umask());
  absl::StrAppendFormat(&text, "State:\t%c (%s)\nTgid:\t%d\nNgid:\t0\nPid:\t%d\nPPid:\t%d\n",
                        task.state, StateName(task.state), subject.pid(), subject.tid(),
                        task.parent);
  absl::StrAppend(&text, "TracerPid:\t0\n", IdsLine("Uid", who.uid), IdsLine("Gid", who.gid),
                  "FDSize:\t", resources.files ? resources.files->capacity() : 0, "\nGroups:\t",
                  absl::StrJoin(who.groups, " "), " \n");
  absl::StrAppendFormat(&text, "NStgid:\t%d\nNSpid:\t%d\nNSpgid:\t%d\nNSsid:\t%d\n", subject.pid(),
                        subject.tid(), task.group, task.session);
  if (resources.space) text += MemoryStatus(*resources.space, task.usage.peak_resident_bytes);
  absl::StrAppendFormat(&text, "Threads:\t%u\nSigQ:\t%u/%u\n", task.threads, task.queued_signals,
                        task.signal_limit);
  const std::pair<const char*, uint64_t> sets[] = {
      {"SigPnd", task.pending},  {"ShdPnd", task.shared_pending}, {"SigBlk", task.blocked},
      {"SigIgn", task.ignored},  {"SigCgt", task.caught},         {"CapInh", who.inheritable},
      {"CapPrm", who.permitted}, {"CapEff", who.effective},       {"CapBnd", who.bounding},
      {"CapAmb", who.ambient}};
  for (const auto& [label, set] : sets) absl::StrAppendFormat(&text, "%s:\t%016x\n", label, set);
  absl::StrAppendFormat(&text,
                        "NoNewPrivs:\t%d\nSeccomp:\t0\nCpus_allowed:\t%s\nCpus_allowed_list:\t%s\n"
                        "Mems_allowed:\t1\nMems_allowed_list:\t0\n"
                        "voluntary_ctxt_switches:\t%u\nnonvoluntary_ctxt_switches:\t0\n",
                        task.no_new_privileges, ProcessorMask(reader.kernel(), task.affinity),
                        ProcessorList(task.affinity), task.usage.sleeps);
  return text;
}

Result<std::string> CommText(Task& reader, const Subject& subject) {
  return TRY(TakeSnapshot(reader, subject)).name + "\n";
}

Result<std::string> SchedstatText(Task& reader, const Subject& subject) {
  const ResourceUsage usage = TRY(TakeSnapshot(reader, subject)).usage;
  return absl::StrFormat("%d 0 %u\n", usage.user_time + usage.system_time, usage.sleeps + 1);
}

Result<std::string> LimitsText(Task& reader, const Subject& subject) {
  static constexpr std::pair<const char*, const char*> kNames[RLIM_NLIMITS] = {
      {"cpu time", "seconds"},    {"file size", "bytes"},      {"data size", "bytes"},
      {"stack size", "bytes"},    {"core file size", "bytes"}, {"resident set", "bytes"},
      {"processes", "processes"}, {"open files", "files"},     {"locked memory", "bytes"},
      {"address space", "bytes"}, {"file locks", "locks"},     {"pending signals", "signals"},
      {"msgqueue size", "bytes"}, {"nice priority", ""},       {"realtime priority", ""},
      {"realtime timeout", "us"}};
  std::string text =
      absl::StrFormat("%-25s %-20s %-20s %-10s\n", "Limit", "Soft Limit", "Hard Limit", "Units");
  absl::MutexLock lock(&tasks_mutex);
  const Process& process = TRY(subject.Find(reader)).process;
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    const auto [name, unit] = kNames[resource];
    const rlimit limit = process.GetLimit(resource);
    absl::StrAppendFormat(&text, "Max %-21s %-20s %-20s %-*s\n", name, LimitText(limit.rlim_cur),
                          LimitText(limit.rlim_max), *unit ? 10 : 0, unit);
  }
  return text;
}

}  // namespace kvmsbx
