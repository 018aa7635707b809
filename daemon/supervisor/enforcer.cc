#include "daemon/supervisor/enforcer.h"

#include <absl/strings/str_cat.h>

#include "daemon/supervisor/explain.h"
#include "daemon/supervisor/launch.h"
#include "policy/ceiling.h"
#include "policy/default_view.h"

namespace kvmsbx {

bool Enforcer::Regime::MayTellOf(absl::string_view path) const {
  if (!first_ceiling) return true;
  const FileRule* rule = first_ceiling->files.Match(path);
  return rule != nullptr && rule->source == rule->path &&
         IsWithin(RealPath(std::string(path)), RealPath(rule->source));
}

absl::Status Enforcer::WarmUp() {
  const absl::MutexLock lock(&change_mutex_);
  defaults_ = DefaultView();
  View::Change change = TRY_STATUS(view_.Prepare(defaults_));
  RETURN_IF_ERROR(monitor_.AwaitReady());
  return Configure(std::move(change), {}, {});
}

absl::Status Enforcer::Start(const internal::Start& start) {
  const absl::MutexLock lock(&change_mutex_);
  const v1::User user = FirstUser(start.process());
  defaults_.merge(IdentityFiles(user.uid(), user.gid(), start.name()));
  if (start.learn()) {
    if (start.has_ceiling()) return absl::PermissionDeniedError("learning goes past any ceiling");
    const absl::MutexLock state_lock(&mutex_);
    learner_.emplace();
  }
  // The options are checked as the host is now. Later updates may come from a client with more
  // rights, and must not carry them to wherever a link then leads.
  std::map<std::string, std::string> sources;
  const std::shared_ptr<const Policy> options = TRY_STATUS(Policy::Compile(start.options()));
  for (const auto& [path, rule] : options->files.rules()) {
    if (rule.FromHost()) sources[rule.source] = RealPath(rule.source);
  }
  RETURN_IF_ERROR(Apply(start));
  const std::shared_ptr<const Regime> first = regime();
  PathSet checked;
  for (const auto& [path, rule] : first->view) checked.insert(rule.source);
  for (auto& [spelling, real] : sources) {
    // One that the view does not have was overruled, or changed meanwhile: it leads nowhere.
    view_.history().pinned[spelling] = checked.contains(real) ? std::move(real) : "/dev/null/none";
  }
  if (first->first_ceiling) NoteWritten(first->first_ceiling->files.rules(), view_.history());
  return absl::OkStatus();
}

absl::Status Enforcer::Update(const internal::UpdatePolicy& update) {
  const absl::MutexLock lock(&change_mutex_);
  const std::shared_ptr<const Regime> current = regime();
  if (update.if_generation() != 0 && update.if_generation() != current->generation) {
    return absl::FailedPreconditionError(absl::StrCat("the sandbox's policy is at generation ",
                                                      current->generation, ", not ",
                                                      update.if_generation()));
  }
  if (current->start.learn()) {
    return absl::FailedPreconditionError("a sandbox that is learning takes no policy");
  }
  internal::Start start = current->start;
  *start.mutable_policy() = update.policy();
  if (!update.keep_options()) start.clear_options();
  start.clear_ceiling();
  if (update.has_ceiling()) *start.mutable_ceiling() = update.ceiling();
  if (update.has_annotation()) start.set_annotation(update.annotation());
  return Apply(std::move(start));
}

absl::StatusOr<FileRules::Map> Enforcer::PlanEntries(Regime& next) {
  const internal::Start& start = next.start;
  std::shared_ptr<const Policy> ceiling;
  if (start.has_ceiling()) {
    ceiling = TRY_STATUS(Policy::Compile(start.ceiling()));
    RETURN_IF_ERROR(CheckCeiling(*next.policy, *ceiling));
  }
  next.first_ceiling = next.generation == 1 ? ceiling : regime()->first_ceiling;
  const FileRules* top = ceiling ? &ceiling->files : nullptr;
  FileRules::Map rules = next.policy->files.rules();
  if (start.learn()) rules.merge(Learner::OpenView(defaults_, start.process().caller_cwd()));
  FileRules::Map entries = TRY_STATUS(view_.Plan(defaults_, rules, top));

  if (next.generation == 1) {
    const std::optional<FileRule> program = MissingProgram(start.process(), entries);
    if (program && next.MayTellOf(program->source)) {
      rules.emplace(program->path, *program);
      entries = TRY_STATUS(view_.Plan(defaults_, rules, top));
    }
    program_ = ShownProgram(start.process(), entries);
  } else if (program_ && IsVacant(entries, program_->path)) {
    // The program keeps its own file unless a rule hides it.
    entries.emplace(program_->path, *program_);
  }
  return entries;
}

absl::Status Enforcer::Apply(internal::Start start) {
  const v1::Policy source = LayOver(start.policy(), start.options());
  const auto next = std::make_shared<Regime>();
  next->start = std::move(start);
  next->policy = TRY_STATUS(Policy::Compile(source));
  next->generation = regime()->generation + 1;
  next->view = TRY_STATUS(PlanEntries(*next));
  next->lacks_callers_directory = LacksCallersDirectory(next->start.process(), next->view);
  View::Change change = TRY_STATUS(view_.Prepare(next->view));

  // There is no way back from here.
  {
    const absl::MutexLock lock(&mutex_);
    regime_ = next;
  }
  events_.SetLabel(next->start.name(), next->generation);
  SetFirewall(*next);
  const absl::Status applied = Configure(std::move(change), source, next->policy->limits);
  return applied.ok() ? applied : absl::AbortedError(applied.message());
}

absl::Status Enforcer::Configure(View::Change change, const v1::Policy& source,
                                 const Limits& limits) {
  if (std::exchange(scratch_limit_, limits.memory) != limits.memory) {
    RETURN_IF_ERROR(Mounter::LimitScratch(limits.memory));
  }
  if (cgroup_ != nullptr) RETURN_IF_ERROR(cgroup_->SetLimits(limits));
  internal::Command command;
  internal::Configure& configure = *command.mutable_configure();
  configure.Swap(&change.configure);
  *configure.mutable_policy()->mutable_syscalls() = source.syscalls();
  configure.set_memory(limits.memory);
  configure.set_tasks(limits.tasks);
  configure.set_open_files(limits.open_files);
  configure.set_written(limits.written);
  RETURN_IF_ERROR(monitor_.Call(command, change.fds).status());
  view_.Commit(std::move(change));
  return absl::OkStatus();
}

void Enforcer::SetFirewall(const Regime& regime) {
  const std::shared_ptr<const Firewall> firewall(regime.policy, &regime.policy->firewall);
  if (network_) return network_->SetFirewall(firewall);
  OutsideNetwork::Options options{
      .denied =
          [this](std::string_view operation, std::string_view subject) {
            NoteDenial(std::string(operation), std::string(subject));
          },
      .host_socket = [this](const std::string& path) { return HostSocket(path); },
      .learn = regime.start.learn()};
  network_ = std::make_unique<OutsideNetwork>(monitor_.TakeNetwork(), firewall, std::move(options));
}

std::optional<std::string> Enforcer::HostSocket(const std::string& path) const {
  const std::shared_ptr<const Regime> current = regime();
  const auto it = current->view.find(path);
  if (it == current->view.end() || !it->second.FromHost() || it->second.plain_only)
    return std::nullopt;
  return it->second.source;
}

std::shared_ptr<const Enforcer::Regime> Enforcer::regime() const {
  const absl::MutexLock lock(&mutex_);
  return regime_;
}

void Enforcer::NoteDenial(absl::string_view operation, absl::string_view subject) {
  const std::shared_ptr<const Regime> current = regime();
  const auto exists = [&](const std::string& path) {
    struct stat status;
    return current->MayTellOf(path) &&
           fstatat(AT_FDCWD, path.c_str(), &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0;
  };
  std::optional<v1::Denial> denial = ExplainDenial(operation, subject, current->view, exists);
  if (!denial && operation == "read" && current->lacks_callers_directory) {
    denial = ExplainMissAtHome(subject, current->start.process().caller_cwd(), exists);
  }
  if (denial) events_.AddDenial(v1::Event::KIND_DENIED, *std::move(denial));
}

void Enforcer::NoteUse(const internal::Notice::Used& used) {
  const absl::MutexLock lock(&mutex_);
  if (learner_) learner_->Note(used.use(), used.path());
}

std::optional<v1::Policy> Enforcer::Learned() {
  const absl::MutexLock lock(&change_mutex_);
  const absl::MutexLock state_lock(&mutex_);
  if (!learner_ || !network_) return std::nullopt;
  v1::Policy policy;
  learner_->WriteRules(defaults_, policy);
  const LearnedRules network = network_->Learned();
  for (const std::string& rule : network.connect) policy.mutable_network()->add_connect(rule);
  for (const std::string& rule : network.listen) policy.mutable_network()->add_listen(rule);
  return policy;
}

}  // namespace kvmsbx
