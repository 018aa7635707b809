#include "daemon/server/registry.h"

#include <absl/time/clock.h>

#include <csignal>

#include "base/files.h"
#include "daemon/server/log.h"
#include "policy/mistake.h"
#include "policy/policy.h"

namespace kvmsbx {

Registry::Registry(const std::string& directory, size_t warm, EventHub& events)
    : events_(events), sandboxes_(Recover(directory, events)), pool_(directory, warm, events) {}

std::map<std::string, std::shared_ptr<Sandbox>> Registry::Recover(const std::string& directory,
                                                                  EventHub& events) {
  std::map<std::string, std::shared_ptr<Sandbox>> found;
  internal::Request inspect;
  inspect.mutable_inspect();
  for (const std::string& file : ListDirectory(directory).value_or(std::vector<std::string>())) {
    const std::string path = absl::StrCat(directory, "/", file);
    const auto supervisor = Supervisor::Reconnect(path, events);
    if (!supervisor.ok()) {
      unlink(path.c_str());
      continue;
    }
    const auto reply = (*supervisor)->Ask(inspect);
    if (!reply.ok() || !reply->state().start().detached()) {
      (*supervisor)->Dismiss();
      continue;
    }
    const internal::Start& start = reply->state().start();
    found[start.name()] = std::make_shared<Sandbox>(start, *supervisor);
    LogInfo(absl::StrCat("took over the sandbox ", start.name()));
  }
  return found;
}

absl::Status Registry::Reserve(const std::string& name) {
  if (!CheckPolicyName(name).ok()) {
    return Mistake(name, "is not a sandbox name; use up to 63 letters, digits, '-', '_' and '.'");
  }
  const absl::MutexLock lock(&mutex_);
  if (closed_) return absl::UnavailableError("the daemon is shutting down");
  if (sandboxes_.size() + starting_.size() >= kMaxSandboxes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there are ", kMaxSandboxes, " sandboxes already; remove some"));
  }
  if (sandboxes_.contains(name) || !starting_.insert(name).second) {
    return absl::AlreadyExistsError(absl::StrCat("there is a sandbox named '", name, "' already"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Supervisor>> Registry::StartSupervisor(
    const internal::Start& start, std::vector<UniqueFd>& stdio) {
  internal::Request request;
  *request.mutable_start() = start;
  auto supervisor = TRY_STATUS(pool_.Take());
  // It died or failed while warming up. The cause may have been mended since.
  if (supervisor->ended() || !supervisor->owner().Send(request).ok()) {
    supervisor->Dismiss();
    supervisor = TRY_STATUS(pool_.Launch());
    RETURN_IF_ERROR(supervisor->owner().Send(request));
  }
  const absl::Status status = ReceiveReply(supervisor->owner(), &stdio).status();
  if (status.ok()) return supervisor;
  supervisor->Dismiss();
  return status;
}

absl::StatusOr<std::shared_ptr<Sandbox>> Registry::Start(const internal::Start& start,
                                                         std::vector<UniqueFd>& stdio) {
  RETURN_IF_ERROR(Reserve(start.name()));
  auto supervisor = StartSupervisor(start, stdio);
  const absl::MutexLock lock(&mutex_);
  starting_.erase(start.name());
  if (!supervisor.ok()) return supervisor.status();
  return sandboxes_[start.name()] = std::make_shared<Sandbox>(start, *std::move(supervisor));
}

absl::StatusOr<std::shared_ptr<Sandbox>> Registry::Find(const std::string& name) const {
  const absl::MutexLock lock(&mutex_);
  // Its program may be running already, and someone may have seen that.
  const auto settled = [&] {
    mutex_.AssertReaderHeld();
    return !starting_.contains(name);
  };
  mutex_.Await(absl::Condition(&settled));
  const auto found = sandboxes_.find(name);
  if (found != sandboxes_.end()) return found->second;
  return absl::NotFoundError(Mistake(name, "is not the name of a sandbox").message());
}

std::vector<std::shared_ptr<Sandbox>> Registry::All() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<std::shared_ptr<Sandbox>> all;
  for (const auto& [name, sandbox] : sandboxes_) all.push_back(sandbox);
  return all;
}

void Registry::Forget(const Sandbox& sandbox) {
  sandbox.supervisor->Kill();
  const absl::MutexLock lock(&mutex_);
  const auto found = sandboxes_.find(sandbox.name);
  if (found == sandboxes_.end() || found->second.get() != &sandbox) return;
  sandboxes_.erase(found);
  v1::Event event;
  event.set_kind(v1::Event::KIND_REMOVED);
  event.set_unix_time_us(absl::ToUnixMicros(absl::Now()));
  event.set_sandbox(sandbox.name);
  events_.Publish(std::move(event));
}

void Registry::Remove(const Sandbox& sandbox) {
  Forget(sandbox);
  sandbox.supervisor->Dismiss();
}

void Registry::Close() {
  {
    const absl::MutexLock lock(&mutex_);
    closed_ = true;
    mutex_.Await(absl::Condition(
        +[](std::set<std::string>* names) { return names->empty(); }, &starting_));
  }
  pool_.Close();
  // They die side by side, not one after another.
  internal::Request kill;
  kill.mutable_signal()->set_signal(SIGKILL);
  const auto all = All();
  for (const auto& sandbox : all) sandbox->supervisor->Send(kill).IgnoreError();
  for (const auto& sandbox : all) Remove(*sandbox);
}

}  // namespace kvmsbx
