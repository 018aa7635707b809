#include "daemon/linux/exec/exec.h"

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/delivery.h"
#include "daemon/linux/task/exit.h"
#include "daemon/linux/task/futex.h"
#include "daemon/linux/task/runner.h"
#include "daemon/linux/task/thread_state.h"
#include "daemon/linux/time/process_timers.h"

namespace kvmsbx {

void BecomeLeader(Task& task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  task.kernel().tasks.erase(task.tid());
  task.tid_ = task.pid();
  task.kernel().tasks[task.tid()] = &task;
  task.process().leader = task.shared_from_this();
}

namespace {

// Ends the other threads of the process. False if the task must exit itself.
bool BecomeOnlyThread(Task& task) {
  Process& process = task.process();
  absl::MutexLock lock(&tasks_mutex);
  if (task.runner().killed()) return false;
  process.exec_survivor = &task;
  for (Task* other : process.tasks) {
    if (other != &task) other->runner().Interrupt(Runner::kKill);
  }
  while (process.tasks.size() > 1) {
    tasks_mutex.Unlock();
    task.runner().SleepUntilWoken();
    tasks_mutex.Lock();
  }
  process.exec_survivor = nullptr;
  BecomeLeader(task);
  return true;
}

}  // namespace

void Install(Task& task, LoadedProgram program, const vcpu::Placement& placement) {
  task.runner().registers() = {{.rsp = program.stack_pointer, .rip = program.entry}};
  task.state().alternate_stack = {};
  const bool ids_differ = program.credentials.uid.real != program.credentials.uid.effective;
  task.SetCredentials(std::move(program.credentials));
  vcpu::Placement old;
  {
    absl::MutexLock lock(&tasks_mutex);
    task.Usage();  // Notes the peak size of the old memory.
    old = task.runner().Place(placement);
    task.name = program.name;
    Process& process = task.process();
    process.actions = std::make_shared<SignalActions>(*process.actions);
    ResetHandlers(*process.actions);
    process.timers->ClearPosix();
    process.has_executed = true;
    process.dumpable = !ids_differ;
    process.exit_signal = SIGCHLD;
  }
  TaskResources resources = task.resources();
  if (resources.space) resources.space->RemoveThread(old);
  resources.space = std::move(program.space);
  task.SetResources(std::move(resources));
}

Result<> Execute(Task& task, ExecRequest request) {
  std::string why;
  LoadedProgram program = TRY(LoadProgram(task, std::move(request), why));
  const vcpu::Placement placement = TRY(program.space->AddThread());
  if (!BecomeOnlyThread(task)) return Errno::kRestartAlways;

  if (task.resources().files.use_count() > 1) {
    TaskResources resources = task.resources();
    resources.files = resources.files->Clone();
    task.SetResources(std::move(resources));
  }
  task.files().CloseOnExec();
  ReleaseFutexes(task);
  Install(task, std::move(program), placement);
  ReleaseVforkParent(task);
  task.runner().LoadFpu({});
  return {};
}

}  // namespace kvmsbx
