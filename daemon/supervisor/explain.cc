#include "daemon/supervisor/explain.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <sys/wait.h>

#include <climits>

#include "policy/default_view.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

using v1::Denial;
using v1::ExitStatus;

constexpr int kSignalBase = 128;

std::string Text(absl::string_view untrusted) { return Printable(untrusted.substr(0, PATH_MAX)); }

// A hint may be pasted into a shell.
std::string Option(absl::string_view name, absl::string_view value) {
  const std::string text = Text(value);
  const bool plain = absl::c_all_of(
      text, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("/._-+:,@=", c); });
  if (plain) return absl::StrCat(name, " ", text);
  return absl::StrCat(name, " '", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

Denial Make(Denial::Kind kind, absl::string_view subject, std::string rule, std::string hint) {
  Denial denial;
  denial.set_kind(kind);
  denial.set_subject(Text(subject));
  denial.set_rule(std::move(rule));
  denial.set_hint(std::move(hint));
  return denial;
}

std::optional<Denial> ExplainFile(bool write, const std::string& path, const FileRules::Map& view,
                                  HostHas exists) {
  const FileRule* rule = FileRules::Match(view, path);
  const Denial::Kind kind = write ? Denial::KIND_WRITE : Denial::KIND_READ;
  const bool by_default = rule == nullptr || rule->is_default;
  std::string name = "default";
  if (!by_default) {
    const char* access = rule->access == FileAccess::kNone   ? "none"
                         : rule->access == FileAccess::kRead ? "read"
                                                             : "private";
    name = absl::StrCat("filesystem ", Text(rule->path), ": ", access);
    if (rule->source != rule->path) return Make(kind, path, name, "");
  }
  if (IsWithin(path, "/proc")) return std::nullopt;
  const std::string needed = write && !exists(path) ? std::string(ParentPath(path)) : path;
  if (!exists(needed)) return write ? std::optional(Make(kind, path, name, "")) : std::nullopt;
  return Make(kind, path, name, needed == "/" ? "" : Option(write ? "--rw" : "--ro", needed));
}

}  // namespace

std::optional<Denial> ExplainDenial(absl::string_view operation, absl::string_view subject,
                                    const FileRules::Map& view, HostHas exists) {
  subject = subject.substr(0, PATH_MAX);
  if (absl::StartsWith(subject, "/")) {
    return ExplainFile(operation != "read", CleanPath(subject), view, exists);
  }
  if (operation == "connect") {
    return Make(Denial::KIND_CONNECT, subject, "default", Option("--connect", subject));
  }
  if (operation == "listen") {
    return Make(Denial::KIND_LISTEN, subject, "default", Option("--listen", subject));
  }
  if (operation == "resolve") {
    return Make(Denial::KIND_RESOLVE, subject, "default",
                Option("--connect", absl::StrCat(subject, ":PORT")));
  }
  return Make(Denial::KIND_SYSCALL, subject, "default", "");
}

std::optional<Denial> ExplainMissAtHome(absl::string_view path, const std::string& caller_cwd,
                                        HostHas exists) {
  const std::string clean = CleanPath(path.substr(0, PATH_MAX));
  if (!IsWithin(clean, kHome)) return std::nullopt;
  // Programs look for their settings at home on purpose.
  const std::string name = Rebase(clean, kHome, "/");
  if (name.starts_with("/.") && !IsWithin(name, "/.git")) return std::nullopt;
  const std::string meant = Rebase(name, "/", caller_cwd);
  if (!exists(meant)) return std::nullopt;
  return Make(Denial::KIND_READ, meant, "default", Option("--ro", caller_cwd));
}

Denial ExplainCall(const internal::Notice::Call& call) {
  return Make(Denial::KIND_SYSCALL, SyscallName(call.number()), Text(call.rule()), "");
}

ExitStatus Ending(ExitStatus::Reason reason, std::string message) {
  ExitStatus status;
  status.set_reason(reason);
  status.set_message(std::move(message));
  switch (reason) {
    case ExitStatus::REASON_TIMEOUT:
      status.set_code(124);
      break;
    case ExitStatus::REASON_FAILED:
      status.set_code(125);
      break;
    case ExitStatus::REASON_CANNOT_EXECUTE:
      status.set_code(126);
      break;
    case ExitStatus::REASON_NOT_FOUND:
      status.set_code(127);
      break;
    default:
      status.set_code(kSignalBase + SIGKILL);
  }
  return status;
}

ExitStatus Killed() {
  ExitStatus status = Ending(ExitStatus::REASON_SIGNALED, "");
  status.set_signal(SIGKILL);
  return status;
}

ExitStatus ExplainExit(const internal::Notice::Exited& exited) {
  if (const auto code = static_cast<absl::StatusCode>(exited.error().code());
      code != absl::StatusCode::kOk) {
    return Ending(code == absl::StatusCode::kNotFound           ? ExitStatus::REASON_NOT_FOUND
                  : code == absl::StatusCode::kPermissionDenied ? ExitStatus::REASON_CANNOT_EXECUTE
                                                                : ExitStatus::REASON_FAILED,
                  Text(exited.error().message()));
  }
  const int wait_status = exited.wait_status();
  ExitStatus status;
  if (WIFSIGNALED(wait_status)) {
    status.set_reason(ExitStatus::REASON_SIGNALED);
    status.set_signal(WTERMSIG(wait_status));
    status.set_code(kSignalBase + status.signal());
  } else {
    status.set_reason(ExitStatus::REASON_EXITED);
    status.set_code(WEXITSTATUS(wait_status));
  }
  return status;
}

std::optional<ExitStatus> ExplainLimit(ExitStatus::Reason reason, const Limits& limits) {
  const auto at = [&](const char* limit, const std::string& value, const char* option) {
    return Ending(reason, absl::StrCat("stopped at the ", limit, " of ", value, " (", option, ")"));
  };
  switch (reason) {
    case ExitStatus::REASON_TIMEOUT:
      return at("timeout", absl::FormatDuration(limits.timeout), "--timeout");
    case ExitStatus::REASON_CPU_TIME_LIMIT:
      return at("CPU time limit", absl::FormatDuration(limits.cpu_time), "--cpu-time");
    case ExitStatus::REASON_MEMORY_LIMIT:
      return at("memory limit", FormatSize(limits.memory), "--memory; files in /tmp count too");
    case ExitStatus::REASON_TASK_LIMIT:
      return at("task limit", absl::StrCat(limits.tasks), "--tasks");
    case ExitStatus::REASON_OUTPUT_LIMIT:
      return at("output limit", FormatSize(limits.output), "limits.output");
    case ExitStatus::REASON_WRITE_LIMIT:
      return at("write limit", FormatSize(limits.written), "limits.written");
    default:
      return std::nullopt;
  }
}

}  // namespace kvmsbx
