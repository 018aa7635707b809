#include "daemon/linux/task/process_group.h"

#include <algorithm>

#include "daemon/linux/kernel.h"

namespace kvmsbx {
namespace {

// Whether the parent of `process` could act as the shell of its group.
bool HasShell(const Process& process) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  const Process* parent = process.parent;
  return parent != nullptr && parent->group != nullptr && parent->group != process.group &&
         parent->group->session == process.group->session;
}

bool IsOrphanedWithout(const ProcessGroup& group, const Process* leaving)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  for (const Process* member : group.members) {
    const bool gone = member == leaving || member->state >= Process::State::kZombie;
    if (!gone && member->parent != leaving && HasShell(*member)) return false;
  }
  return true;
}

bool HasStoppedMember(const ProcessGroup& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  for (const Process* member : group.members) {
    if (member->state == Process::State::kStopped) return true;
  }
  return false;
}

// Nothing could continue the stopped members of an orphaned group, so POSIX has them hung up.
void HangUpIfOrphaned(ProcessGroup& group, const Process& leaving)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks_mutex) {
  if (!HasStoppedMember(group) || !IsOrphanedWithout(group, &leaving)) return;
  group.SendSignal(KernelSignal(SIGHUP));
  group.SendSignal(KernelSignal(SIGCONT));
}

}  // namespace

void ProcessGroup::SendSignal(const siginfo_t& info) {
  // A member whose queue is full does not keep the signal from the others.
  for (Process* member : members) (void)member->SendSignal(info);
}

bool ProcessGroup::IsOrphaned() const { return IsOrphanedWithout(*this, nullptr); }

void JoinGroup(Process& process, std::shared_ptr<ProcessGroup> group) {
  LeaveGroup(process);
  if (group->members.empty()) process.kernel().groups[group->id] = group.get();
  group->members.push_back(&process);
  process.group = std::move(group);
}

void LeaveGroup(Process& process) {
  const std::shared_ptr<ProcessGroup> group = std::move(process.group);
  if (group == nullptr) return;
  std::erase(group->members, &process);
  if (group->members.empty()) process.kernel().groups.erase(group->id);
}

void StartSession(Process& process) {
  const pid_t id = process.pid();
  JoinGroup(process, std::make_shared<ProcessGroup>(id, std::make_shared<Session>(id)));
  process.has_terminal = false;
}

ProcessGroup* ForegroundGroup(Kernel& kernel, const Session& session) {
  ProcessGroup* group = kernel.FindGroup(session.foreground);
  return group != nullptr && group->session.get() == &session ? group : nullptr;
}

void DetachTerminal(Kernel& kernel, Session& session) {
  const std::shared_ptr<ControllingTerminal> terminal = std::move(session.terminal);
  if (terminal == nullptr) return;
  for (const auto& [id, group] : kernel.groups) {
    if (group->session.get() != &session) continue;
    for (Process* member : group->members) member->has_terminal = false;
  }
  terminal->SessionEnded();
}

void JobControlOnExit(Process& process) {
  Session& session = *process.group->session;
  if (session.id == process.pid()) {
    if (ProcessGroup* foreground = ForegroundGroup(process.kernel(), session)) {
      foreground->SendSignal(KernelSignal(SIGHUP));
      if (session.terminal == nullptr) foreground->SendSignal(KernelSignal(SIGCONT));
    }
    DetachTerminal(process.kernel(), session);
  }
  if (HasShell(process)) HangUpIfOrphaned(*process.group, process);
  for (Process* child : process.children) {
    if (HasShell(*child)) HangUpIfOrphaned(*child->group, process);
  }
}

}  // namespace kvmsbx
