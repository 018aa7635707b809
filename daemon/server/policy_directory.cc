#include "daemon/server/policy_directory.h"

#include <absl/time/clock.h>
#include <sys/inotify.h>

#include "daemon/server/log.h"
#include "policy/file_rules.h"
#include "policy/text/policy_file.h"

namespace kvmsbx {
namespace {

// Editors and the kubelet change a directory in several steps.
constexpr absl::Duration kSettleTime = absl::Milliseconds(100);
constexpr uint32_t kChanges = IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR;

absl::StatusOr<v1::Policy> Load(const std::string& path) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) return ErrnoStatus(path);
  // An empty one is likely being written, and would lift the policy's limits meanwhile.
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    return absl::InvalidArgumentError(path + " is empty or not a file");
  }
  v1::Policy policy = TRY_STATUS(ReadPolicyFile(path));
  if (policy.name().empty()) policy.set_name(PolicyFileStem(path));
  return policy;
}

}  // namespace

absl::Status PolicyDirectory::Start() {
  inotify_.Reset(inotify_init1(IN_CLOEXEC));
  if (!inotify_.valid()) return ErrnoStatus("inotify");
  // The directory itself may be replaced.
  parent_watch_ =
      inotify_add_watch(inotify_.get(), std::string(ParentPath(path_)).c_str(), kChanges);
  RETURN_IF_ERROR(Watch());
  Scan();
  std::thread([this] {
    for (;;) {
      AwaitChange();
      absl::SleepFor(kSettleTime);
      if (Watch().ok()) Scan();
    }
  }).detach();
  return absl::OkStatus();
}

absl::Status PolicyDirectory::Watch() {
  if (inotify_add_watch(inotify_.get(), path_.c_str(), kChanges) < 0) return ErrnoStatus(path_);
  return absl::OkStatus();
}

void PolicyDirectory::AwaitChange() {
  const std::string own_name = path_.substr(path_.rfind('/') + 1);
  alignas(inotify_event) char buffer[65536];
  for (;;) {
    const ssize_t size = read(inotify_.get(), buffer, sizeof buffer);
    for (const char* at = buffer; at < buffer + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(at);
      if (event->wd != parent_watch_ || (event->len > 0 && event->name == own_name)) return;
      at += sizeof *event + event->len;
    }
  }
}

void PolicyDirectory::Scan() {
  const auto files = ListDirectory(path_);
  if (!files.ok()) return LogWarning(files.status().message());
  std::set<std::string> names;
  bool all_read = true;
  for (const std::string& file : *files) {
    if (file[0] == '.' || PolicyFileStem(file).empty()) continue;
    const auto policy = Load(absl::StrCat(path_, "/", file));
    absl::Status status = policy.status();
    all_read &= policy.ok();
    if (policy.ok()) {
      status = names.insert(policy->name()).second
                   ? Push(*policy)
                   : absl::AlreadyExistsError("an earlier file has the same name in it");
    }
    if (!status.ok()) LogWarning(absl::StrCat(file, " was not applied: ", status.message()));
  }
  // A file that cannot be read may be the one that names any of the others.
  if (all_read) RemoveAllBut(names);
}

absl::Status PolicyDirectory::Push(const v1::Policy& policy) {
  std::string content = policy.SerializeAsString();
  if (pushed_[policy.name()] == content) return absl::OkStatus();
  const auto result = policies_.Push(caller_, policy, std::nullopt);
  internal::AuditRecord record;
  record.set_caller(caller_.name);
  record.set_method("PushPolicy");
  record.set_policy(policy.name());
  if (result.ok()) {
    record.set_generation(result->generation());
    pushed_[policy.name()] = std::move(content);
  }
  audit_log_.Append(record, result.status());
  return result.status();
}

void PolicyDirectory::RemoveAllBut(const std::set<std::string>& names) {
  for (const std::string& name : policies_.store().Names().value_or(std::vector<std::string>())) {
    if (names.contains(name)) continue;
    pushed_.erase(name);
    const auto stored = policies_.store().Get(name);
    if (!stored.ok() || stored->version().author() != caller_.name) continue;
    const absl::Status status = policies_.Remove(caller_, name);
    if (!status.ok()) {
      LogWarning(absl::StrCat("keeping ", name, ", whose file has gone: ", status.message()));
      continue;
    }
    internal::AuditRecord record;
    record.set_caller(caller_.name);
    record.set_method("RemovePolicy");
    record.set_policy(name);
    audit_log_.Append(record, status);
  }
}

}  // namespace kvmsbx
