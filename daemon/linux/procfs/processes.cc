// The directories /proc/PID and /proc/PID/task/TID.
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/procfs/directories.h"
#include "daemon/linux/procfs/process_text.h"
#include "daemon/linux/task/thread_state.h"

namespace kvmsbx {
namespace {

using FileResult = Result<std::shared_ptr<File>>;

void ListTask(Listing& out, const Subject& subject);

void AddTask(Listing& out, const Process& process, const Task* task, bool whole_process)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  const Subject subject(process, task != nullptr ? task->tid() : process.pid(), whole_process);
  if (task != nullptr) {
    out.SetOwner({task->credentials().uid.effective, task->credentials().gid.effective});
  }
  out.Directory(std::to_string(subject.tid()), [subject](Listing& in) { ListTask(in, subject); });
  out.SetOwner({});
}

void ListThreads(Listing& out, const Subject& subject) {
  absl::MutexLock lock(&tasks_mutex);
  const Result<Subject::Found> found = subject.Find(out.reader());
  if (!found.ok()) return;
  const Process& process = found->process;
  AddTask(out, process, process.leader.get(), false);
  for (const Task* task : process.tasks) {
    if (task == process.leader.get()) continue;
    if (!out.is_lookup() || out.wanted_number() == task->tid()) AddTask(out, process, task, false);
  }
}

Result<FdTable::Entry> FindDescriptor(const Task& reader, const Subject& subject, int fd) {
  const std::shared_ptr<FdTable> files = TRY(subject.Inspect(reader)).files;
  const FileResult file = files ? files->GetAny(fd) : Errno{EBADF};
  if (!file.ok()) return Errno{ENOENT};
  return FdTable::Entry{fd, *file, files->GetCloseOnExec(fd).value_or(false)};
}

// All of them for a listing, and at most one for a lookup.
std::vector<FdTable::Entry> WantedDescriptors(const Listing& out, const Subject& subject) {
  if (out.is_lookup()) {
    const auto entry = FindDescriptor(out.reader(), subject, out.wanted_number().value_or(-1));
    return entry.ok() ? std::vector{*entry} : std::vector<FdTable::Entry>();
  }
  const std::shared_ptr<FdTable> files = subject.Inspect(out.reader()).value_or({}).files;
  return files ? files->List() : std::vector<FdTable::Entry>();
}

void ListDescriptors(Listing& out, const Subject& subject) {
  for (const FdTable::Entry& entry : WantedDescriptors(out, subject)) {
    const mode_t reads = entry.file->readable() ? S_IRUSR | S_IXUSR : 0;
    const mode_t writes = entry.file->writable() ? S_IWUSR | S_IXUSR : 0;
    out.Add(std::to_string(entry.fd),
            {.mode = S_IFLNK | reads | writes,
             .follow = [subject, fd = entry.fd](Task& reader) -> FileResult {
               return TRY(FindDescriptor(reader, subject, fd)).file;
             }});
  }
}

Result<std::string> DescriptorText(Task& reader, const Subject& subject, int fd) {
  const FdTable::Entry entry = TRY(FindDescriptor(reader, subject, fd));
  File& file = *entry.file;
  return absl::StrFormat("pos:\t%d\nflags:\t0%o\nmnt_id:\t1\nino:\t%u\n%s",
                         file.Seek(reader, 0, SEEK_CUR).value_or(0),
                         file.flags() | (entry.close_on_exec ? O_CLOEXEC : 0),
                         file.Stat(reader).value_or({}).st_ino, file.Details());
}

void ListDescriptorTexts(Listing& out, const Subject& subject) {
  for (const FdTable::Entry& entry : WantedDescriptors(out, subject)) {
    out.Generated(std::to_string(entry.fd), [subject, fd = entry.fd](Task& reader) {
      return DescriptorText(reader, subject, fd);
    });
  }
}

Result<std::string> ChildrenText(Task& reader, const Subject& subject) {
  std::string text;
  if (subject.tid() != subject.pid()) return text;
  absl::MutexLock lock(&tasks_mutex);
  const Process& process = TRY(subject.Find(reader)).process;
  for (const Process* child : process.children) absl::StrAppend(&text, child->pid(), " ");
  return text;
}

Result<std::string> PersonalityText(Task& reader, const Subject& subject) {
  absl::MutexLock lock(&tasks_mutex);
  const Task* task = TRY(subject.Find(reader)).task;
  return absl::StrFormat("%08x\n", task != nullptr ? task->tuning.personality : 0);
}

Result<> StoreName(Task& writer, const Subject& subject, std::string_view name) {
  constexpr size_t kMaxName = 15;
  if (writer.pid() != subject.pid()) return Errno{EINVAL};
  absl::MutexLock lock(&tasks_mutex);
  TRY(subject.Find(writer)).task->name = name.substr(0, std::min(kMaxName, name.find('\0')));
  return {};
}

Result<std::string> OomAdjustmentText(Task& reader, const Subject& subject) {
  absl::MutexLock lock(&tasks_mutex);
  const Process& process = TRY(subject.Find(reader)).process;
  return absl::StrCat(process.oom_score_adjustment, "\n");
}

Result<> StoreOomAdjustment(Task& writer, const Subject& subject, std::string_view text) {
  constexpr int kMaxAdjustment = 1000;
  int value = 0;
  if (!absl::SimpleAtoi(std::string(text.substr(0, text.find('\0'))), &value) ||
      value < -kMaxAdjustment || value > kMaxAdjustment) {
    return Errno{EINVAL};
  }
  absl::MutexLock lock(&tasks_mutex);
  Process& process = TRY(subject.Find(writer)).process;
  if (value < std::min(process.oom_score_adjustment, 0) &&
      !writer.credentials().Can(CAP_SYS_RESOURCE)) {
    return Errno{EACCES};
  }
  process.oom_score_adjustment = value;
  return {};
}

// Only the thread itself may touch its state without a lock.
Result<std::string> TimerSlackText(Task& reader, const Subject& subject) {
  if (reader.tid() != subject.tid()) return Errno{EPERM};
  return absl::StrCat(reader.state().timer_slack, "\n");
}

struct TextFile {
  const char* name;
  Result<std::string> (*text)(Task&, const Subject&);
  mode_t permissions = 0444;
  Result<> (*store)(Task&, const Subject&, std::string_view) = nullptr;
};

constexpr TextFile kTextFiles[] = {
    {"auxv", AuxvText, 0400},
    {"children", ChildrenText},
    {"cmdline", CmdlineText},
    {"comm", CommText, 0644, StoreName},
    {"environ", EnvironText, 0400},
    {"limits", LimitsText},
    {"maps", MapsText},
    {"oom_score_adj", OomAdjustmentText, 0644, StoreOomAdjustment},
    {"personality", PersonalityText, 0400},
    {"schedstat", SchedstatText},
    {"smaps", SmapsText},
    {"smaps_rollup", SmapsRollupText},
    {"stat", StatText},
    {"statm", StatmText},
    {"status", StatusText},
    {"timerslack_ns", TimerSlackText},
};

void AddTextFile(Listing& out, const Subject& subject, const TextFile& file) {
  if (!out.Wants(file.name)) return;
  GeneratedFile::Store store;
  if (file.store != nullptr) {
    store = [subject, &file](Task& writer, std::string_view text) {
      return file.store(writer, subject, text);
    };
  }
  const auto generate = [subject, &file](Task& reader) { return file.text(reader, subject); };
  out.Generated(file.name, generate, file.permissions, std::move(store));
}

// `pick` is given the resources of a task that has not exited.
template <typename Pick>
void AddFileLink(Listing& out, const char* name, const Subject& subject, Pick pick) {
  const auto follow = [subject, pick](Task& reader) -> FileResult {
    const TaskResources resources = TRY(subject.Inspect(reader));
    std::shared_ptr<File> file = resources.space && resources.fs ? pick(resources) : nullptr;
    if (!file) return Errno{ENOENT};
    return file;
  };
  if (out.Wants(name)) out.Add(name, {.mode = S_IFLNK | 0777, .follow = follow});
}

void ListTask(Listing& out, const Subject& subject) {
  NodeOwner owner;
  size_t threads = 0;
  {
    absl::MutexLock lock(&tasks_mutex);
    const Result<Subject::Found> found = subject.Find(out.reader());
    if (!found.ok()) return;
    const Credentials& credentials = found->credentials();
    // The files of a process that may hold secrets belong to root.
    if (found->process.dumpable) owner = {credentials.uid.effective, credentials.gid.effective};
    threads = std::max<size_t>(found->process.tasks.size(), 1);
  }
  out.SetOwner(owner);

  const auto directory = [&](void (*list)(Listing&, const Subject&)) {
    return [=](Listing& in) {
      in.SetOwner(owner);
      list(in, subject);
    };
  };
  // A process can always list its own descriptors.
  const bool own = out.reader().pid() == subject.pid();
  const bool needs_help = own && owner.uid != out.reader().credentials().uid.filesystem;
  const mode_t fd_permissions = needs_help ? 0555 : 0500;
  out.Add("fd", {.mode = S_IFDIR | fd_permissions, .links = 2, .fill = directory(ListDescriptors)});
  out.Directory("fdinfo", directory(ListDescriptorTexts));
  if (subject.whole_process()) {
    out.Add("task", {.mode = S_IFDIR | 0555, .links = 2 + threads, .fill = directory(ListThreads)});
  }
  out.Directory("net", ListNetwork);
  out.Directory("ns", ListNamespaces);

  AddFileLink(out, "exe", subject, [](const auto& of) { return of.space->layout().executable; });
  AddFileLink(out, "cwd", subject, [](const auto& of) { return of.fs->cwd(); });
  AddFileLink(out, "root", subject, [](const auto& of) { return of.fs->root(); });
  const auto opens = [&](auto open) {
    return [=](Task& reader, int flags) { return open(reader, subject, flags); };
  };
  out.Add("mem", {.mode = S_IFREG | 0600, .open = opens(OpenMemory)});
  out.Add("pagemap", {.mode = S_IFREG | 0400, .open = opens(OpenPageMap)});
  for (const TextFile& file : kTextFiles) AddTextFile(out, subject, file);
  out.Generated("mounts", MountsText);
  out.Generated("mountinfo", MountinfoText);
  out.Text("cgroup", "0::/\n");
  out.Text("wchan", "0");
  out.Number("oom_score", 0);
  for (const char* map : {"uid_map", "gid_map"})
    out.Text(map, "         0          0 4294967295\n");
}

}  // namespace

Result<pid_t> PidOfDirectory(Task& task, File& file) {
  const Location location = file.location();
  absl::string_view path = location.path;
  pid_t pid = 0;
  if (!location.node || !absl::ConsumePrefix(&path, "/proc/") || !absl::SimpleAtoi(path, &pid)) {
    return Errno{EBADF};
  }
  if (!location.node->Lookup(task, "stat").ok()) return Errno{ESRCH};
  return pid;
}

void ListProcesses(Listing& out) {
  const auto self = [](Task& task) { return std::to_string(task.pid()); };
  const auto thread = [](Task& task) { return absl::StrCat(task.pid(), "/task/", task.tid()); };
  out.Add("self", {.mode = S_IFLNK | 0777, .link_text = self});
  out.Add("thread-self", {.mode = S_IFLNK | 0777, .link_text = thread});
  const std::optional<int> wanted = out.wanted_number();
  if (out.is_lookup() && !wanted) return;

  absl::MutexLock lock(&tasks_mutex);
  const Kernel& kernel = out.reader().kernel();
  if (!wanted) {
    for (const auto& [pid, process] : kernel.processes) {
      AddTask(out, *process, process->leader.get(), true);
    }
  } else if (const Process* process = kernel.FindProcess(*wanted)) {
    AddTask(out, *process, process->leader.get(), true);
  } else if (const Task* task = kernel.FindTask(*wanted)) {
    AddTask(out, task->process(), task, true);  // Threads can be looked up, but are not listed.
  }
}

}  // namespace kvmsbx
