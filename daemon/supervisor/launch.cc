#include "daemon/supervisor/launch.h"

#include <absl/algorithm/container.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/supervisor/view_plan.h"
#include "policy/default_view.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

bool IsFile(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

// Where `view` shows the host's directory, if it does.
std::optional<std::string> PlaceInView(const std::string& host_path, const FileRules::Map& view) {
  if (!absl::StartsWith(host_path, "/")) return std::nullopt;
  const std::string real = RealPath(host_path);
  if (HostPathOf(view, ResolveInView(view, host_path)) == real) return host_path;
  for (const auto& [path, rule] : view) {
    if (!rule.FromHost() || !IsWithin(real, rule.source)) continue;
    std::string place = Rebase(real, rule.source, path);
    if (FileRules::Match(view, place) == &rule) return place;
  }
  return std::nullopt;
}

std::string FirstDirectory(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  if (absl::StartsWith(spec.cwd(), "/")) return spec.cwd();
  const std::optional<std::string> caller = PlaceInView(spec.caller_cwd(), view);
  if (!spec.cwd().empty()) return AbsolutePath(spec.cwd(), caller.value_or(spec.caller_cwd()));
  const FileRule* home = FileRules::Match(view, kHome);
  return caller.value_or(home != nullptr && home->path == kHome && home->is_default ? kHome : "/");
}

// A relative path means a file of the working directory if there is one, else one of the caller's.
std::string ProgramPath(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  const std::string& program = spec.args(0);
  if (!absl::StrContains(program, '/') || program[0] == '/' || spec.caller_cwd().empty()) {
    return program;
  }
  const std::string inside = ResolveInView(view, FirstDirectory(spec, view) + "/" + program);
  if (IsFile(HostPathOf(view, inside))) return program;
  return AbsolutePath(program, spec.caller_cwd());
}

void SetVariable(internal::Spawn& spawn, const std::string& assignment) {
  const absl::string_view key(assignment.data(), assignment.find('=') + 1);
  for (std::string& existing : *spawn.mutable_env()) {
    if (!absl::StartsWith(existing, key)) continue;
    existing = assignment;
    return;
  }
  spawn.add_env(assignment);
}

void Apply(const v1::ProcessSpec& spec, internal::Spawn& spawn) {
  *spawn.mutable_args() = spec.args();
  spawn.set_merge_output(spec.merge_output());
  if (spec.has_terminal()) {
    *spawn.mutable_terminal() = spec.terminal();
    SetVariable(spawn, "TERM=xterm");
  }
  for (const std::string& assignment : spec.env()) SetVariable(spawn, assignment);
}

}  // namespace

absl::Status CheckProcessSpec(const v1::ProcessSpec& spec) {
  constexpr int kMaxVariables = 16384;
  if (spec.args().empty()) return absl::InvalidArgumentError("no program was given");
  if (spec.env_size() > kMaxVariables) {
    return absl::InvalidArgumentError(absl::StrCat("more than ", kMaxVariables, " variables"));
  }
  const auto has_nul = [](const std::string& text) { return absl::StrContains(text, '\0'); };
  if (absl::c_any_of(spec.args(), has_nul) || absl::c_any_of(spec.env(), has_nul) ||
      has_nul(spec.cwd()) || has_nul(spec.caller_cwd())) {
    return absl::InvalidArgumentError("an argument, variable or directory holds a NUL byte");
  }
  for (const std::string& assignment : spec.env()) {
    const size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) return Mistake(assignment, "is not KEY=VALUE");
  }
  if (spec.user().uid() == UINT32_MAX || spec.user().gid() == UINT32_MAX) {
    return absl::InvalidArgumentError("4294967295 is not a user or group id");
  }
  return absl::OkStatus();
}

v1::User FirstUser(const v1::ProcessSpec& spec) {
  if (spec.has_user()) return spec.user();
  v1::User user;
  user.set_uid(geteuid());
  user.set_gid(getegid());
  return user;
}

bool IsVacant(const FileRules::Map& view, absl::string_view path) {
  const FileRule* rule = FileRules::Match(view, path);
  return rule == nullptr || (rule->is_default && rule->access == FileAccess::kScratch);
}

std::optional<FileRule> MissingProgram(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  const std::string program = ProgramPath(spec, view);
  if (!absl::StartsWith(program, "/") || !IsVacant(view, ResolveInView(view, program)) ||
      !IsFile(program)) {
    return std::nullopt;
  }
  const std::string path = CleanPath(program);
  return FileRule{.path = path, .source = path, .object = ObjectAt(path)};
}

std::optional<FileRule> ShownProgram(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  std::string program = ProgramPath(spec, view);
  if (!absl::StrContains(program, '/')) return std::nullopt;
  if (program[0] != '/') program = FirstDirectory(spec, view) + "/" + program;
  const std::string path = ResolveInView(view, program);
  const std::string source = HostPathOf(view, path);
  if (!IsFile(source)) return std::nullopt;
  return FileRule{.path = path, .source = source, .optional = true, .object = ObjectAt(source)};
}

bool LacksCallersDirectory(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  return spec.cwd().empty() && absl::StartsWith(spec.caller_cwd(), "/") &&
         !PlaceInView(spec.caller_cwd(), view);
}

internal::Spawn FirstSpawn(const v1::ProcessSpec& spec, const FileRules::Map& view) {
  internal::Spawn spawn;
  spawn.add_env(absl::StrCat("PATH=", kDefaultPath));
  spawn.add_env(absl::StrCat("HOME=", kHome));
  Apply(spec, spawn);
  spawn.set_program(ProgramPath(spec, view));
  spawn.set_cwd(FirstDirectory(spec, view));
  *spawn.mutable_user() = FirstUser(spec);
  return spawn;
}

internal::Spawn ExecSpawn(const v1::ProcessSpec& spec, const internal::Spawn& first) {
  internal::Spawn spawn;
  *spawn.mutable_env() = first.env();
  Apply(spec, spawn);
  spawn.set_program(spec.args(0));
  spawn.set_cwd(AbsolutePath(spec.cwd(), first.cwd()));
  *spawn.mutable_user() = spec.has_user() ? spec.user() : first.user();
  return spawn;
}

}  // namespace kvmsbx
