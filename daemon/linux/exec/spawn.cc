// Kernel::Spawn: starting a process from outside the sandbox.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cstring>

#include "daemon/linux/exec/exec.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/task/clone.h"
#include "daemon/linux/task/process_group.h"
#include "daemon/linux/task/runner.h"

namespace kvmsbx {
namespace {

const char* Describe(Errno error) { return strerror(static_cast<int>(error)); }

std::vector<std::string> Candidates(const SpawnRequest& request) {
  if (request.program.find('/') != std::string::npos) return {request.program};
  std::vector<std::string> paths;
  for (const std::string& variable : request.environment) {
    if (!variable.starts_with("PATH=")) continue;
    const std::vector<std::string> directories = absl::StrSplit(variable.substr(5), ':');
    for (const std::string& directory : directories) {
      paths.push_back(absl::StrCat(directory.empty() ? "." : directory, "/", request.program));
    }
  }
  return paths;
}

absl::StatusOr<LoadedProgram> Load(Task& task, const SpawnRequest& request) {
  size_t size = 0;
  for (const auto* strings : {&request.arguments, &request.environment}) {
    for (const std::string& text : *strings) size += text.size() + 1 + sizeof(GuestAddr);
  }
  absl::Status failure = absl::NotFoundError(absl::StrCat(request.program, ": not found"));
  for (const std::string& path : Candidates(request)) {
    std::string why;
    Result<LoadedProgram> program = size > ArgumentLimit(task)
                                        ? Errno{E2BIG}
                                        : LoadProgram(task,
                                                      {.path = path,
                                                       .arguments = request.arguments,
                                                       .environment = request.environment},
                                                      why);
    if (program.ok()) return *std::move(program);
    if (why.empty() && (program.Is(ENOENT) || program.Is(ENOTDIR))) continue;
    const std::string message =
        absl::StrCat(path, ": cannot execute: ", why.empty() ? Describe(program.error()) : why);
    // A shell, too, says "not found" of a program whose interpreter is missing.
    failure =
        program.Is(ENOENT) ? absl::NotFoundError(message) : absl::PermissionDeniedError(message);
    if (!program.Is(EACCES)) break;
  }
  return failure;
}

absl::Status Prepare(Task& task, SpawnRequest& request) {
  task.SetResources({.files = std::make_shared<FdTable>(), .fs = task.kernel().vfs().NewContext()});
  for (size_t fd = 0; fd < request.stdio.size(); ++fd) {
    if (request.stdio[fd]) {
      (void)task.files().Install(static_cast<int>(fd), std::move(request.stdio[fd]), false);
    }
  }
  if (const Result<> entered = ChangeDirectory(task, request.working_directory); !entered.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "working directory ", request.working_directory, ": ", Describe(entered.error())));
  }
  if (const Result<> prepared = request.prepare ? request.prepare(task) : Result<>();
      !prepared.ok()) {
    return absl::InternalError(absl::StrCat("preparing the process: ", Describe(prepared.error())));
  }
  absl::StatusOr<LoadedProgram> program = Load(task, request);
  if (!program.ok()) return program.status();
  const Result<vcpu::Placement> placement = program->space->AddThread();
  if (!placement.ok()) return absl::ResourceExhaustedError("the sandbox is out of memory");
  Install(task, *std::move(program), *placement);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<pid_t> Kernel::Spawn(SpawnRequest request) {
  std::shared_ptr<Task> task;
  {
    absl::MutexLock lock(&tasks_mutex);
    const pid_t pid = NewPid(*this);
    task = std::make_shared<Task>(
        std::make_shared<Process>(*this, pid), pid,
        std::make_shared<Credentials>(Credentials::For(request.uid, request.gid)));
    for (size_t cpu = 0; cpu < static_cast<size_t>(cpu_count_); ++cpu)
      CPU_SET(cpu, &task->affinity);
    task->process().started_by_host = true;
    StartSession(task->process());
  }
  absl::Status status = Prepare(*task, request);

  absl::MutexLock lock(&tasks_mutex);
  if (status.ok() && !LaunchTask(*task, FindProcess(1)).ok()) {
    status = absl::ResourceExhaustedError("the sandbox is at its limit of tasks");
  }
  if (status.ok()) return task->pid();
  DetachTerminal(*this, *task->process().group->session);
  LeaveGroup(task->process());
  return status;
}

}  // namespace kvmsbx
