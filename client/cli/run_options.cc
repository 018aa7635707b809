#include "client/cli/run_options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "client/cli/output_file.h"
#include "client/cli/terminal.h"
#include "policy/mistake.h"
#include "policy/policy.h"
#include "policy/text/policy_file.h"

namespace kvmsbx {
namespace {

absl::Status For(const char* option, const absl::Status& status) {
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(option, ": ", status.message()));
}

// PATH[:AT]. A path that exists with its colon is taken whole.
absl::Status AddGrant(const std::string& word, v1::FileRule::Access mode, const std::string& cwd,
                      v1::Policy& policy) {
  const size_t colon = access(word.c_str(), F_OK) == 0 ? std::string::npos : word.rfind(':');
  const std::string source = word.substr(0, colon);
  const std::string at = colon == std::string::npos ? "" : word.substr(colon + 1);
  if (source.empty() || (colon != std::string::npos && !at.starts_with('/'))) {
    return Mistake(word, "is neither a path that exists nor PATH:AT with an absolute AT");
  }
  if (cwd.empty() && !source.starts_with('/')) {
    return Mistake(word, "must be an absolute path on the daemon's machine");
  }
  v1::FileRule& rule = *policy.add_filesystem();
  rule.set_access(mode);
  rule.set_path(AbsolutePath(at.empty() ? source : at, cwd));
  if (!at.empty()) rule.set_source(AbsolutePath(source, cwd));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint32_t> ParseNumber(const char* option, const std::string& text) {
  if (uint32_t number; absl::SimpleAtoi(text, &number)) return number;
  return For(option, Mistake(text, "is not a whole number"));
}

absl::StatusOr<v1::PolicyChoice> ChoosePolicy(const std::string& file_or_name) {
  v1::PolicyChoice choice;
  if (CheckPolicyName(file_or_name).ok() && PolicyFileStem(file_or_name).empty()) {
    choice.set_name(file_or_name);
  } else {
    *choice.mutable_rules() = TRY_STATUS(ReadPolicyFile(file_or_name));
  }
  return choice;
}

void ProcessOptions::Declare(Arguments& arguments) {
  arguments.Option("-e,--env", "KEY[=VALUE]", environment_, "Set a variable, or pass yours on");
  arguments.Option("-w,--workdir", "DIR", directory_, "Start in this directory");
  arguments.Option("--user", "UID[:GID]", user_, "Be this user inside the sandbox");
  arguments.Flag("-t,--tty", terminal_, "Give it a terminal (the default on a terminal)");
  arguments.Flag("-T,--no-tty", no_terminal_, "Give it pipes, even on a terminal");
  arguments.Flag("-n,--no-stdin", no_input_, "Leave stdin unread");
  arguments.Program(program_);
}

int ProcessOptions::input_fd() const { return no_input_ ? -1 : STDIN_FILENO; }

absl::StatusOr<v1::ProcessSpec> ProcessOptions::Build(bool attached) const {
  if (terminal_ && no_terminal_) return absl::InvalidArgumentError("give -t or -T, not both");
  v1::ProcessSpec spec;
  spec.mutable_args()->Assign(program_.begin(), program_.end());
  spec.set_cwd(directory_);
  const auto pass_on = [&](const std::string& key) {
    if (const char* value = getenv(key.c_str())) spec.add_env(absl::StrCat(key, "=", value));
  };
  if (terminal_ || (attached && !no_terminal_ && !no_input_ && OnTerminal())) {
    *spec.mutable_terminal() = TerminalSize();
    pass_on("TERM");
  } else if (attached) {
    spec.set_merge_output(SameFile(STDOUT_FILENO, STDERR_FILENO));
  }
  for (const std::string& word : environment_) {
    if (absl::StrContains(word, '=')) {
      spec.add_env(word);
    } else {
      pass_on(word);
    }
  }
  if (!user_.empty()) {
    const std::vector<std::string> ids = absl::StrSplit(user_, absl::MaxSplits(':', 1));
    spec.mutable_user()->set_uid(TRY_STATUS(ParseNumber("--user", ids.front())));
    spec.mutable_user()->set_gid(TRY_STATUS(ParseNumber("--user", ids.back())));
  }
  return spec;
}

void PolicyOptions::Declare(Arguments& arguments) {
  arguments.Option("--ro", "PATH[:AT]", read_only_, "Show a file or directory, read-only");
  arguments.Option("--rw", "PATH[:AT]", writable_, "Show one that may be written");
  arguments.Option("--connect", "HOST:PORT", connect_, "Allow connections to this");
  arguments.Option("--listen", "HOST:PORT", listen_, "Allow listening on this host address");
  arguments.Option("--policy", "FILE|NAME", policy_, "A policy that the other options add to");
  arguments.Option("--memory", "SIZE", memory_, "Limit memory, scratch files included");
  arguments.Option("--cpus", "N", cpus_, "Limit CPU time per second");
  arguments.Option("--tasks", "N", tasks_, "Limit threads and processes");
  arguments.Option("--timeout", "DURATION", timeout_, "Limit wall time (exit status 124)");
  arguments.Option("--cpu-time", "DURATION", cpu_time_, "Limit CPU time");
  arguments.Option("--open-files", "N", open_files_, "Limit open files per process");
  arguments.Option("--max-output", "SIZE", output_, "Limit stdout and stderr together");
  arguments.Option("--max-written", "SIZE", written_, "Limit bytes written to files");
}

absl::Status PolicyOptions::BuildLimits(v1::Limits& limits) const {
  for (const auto& [option, text] : {std::pair("--memory", &memory_),
                                     {"--max-output", &output_},
                                     {"--max-written", &written_}}) {
    if (!text->empty()) RETURN_IF_ERROR(For(option, ParseSize(*text).status()));
  }
  for (const auto& [option, text] :
       {std::pair("--timeout", &timeout_), {"--cpu-time", &cpu_time_}}) {
    if (!text->empty()) RETURN_IF_ERROR(For(option, ParseDuration(*text).status()));
  }
  limits.set_memory(memory_);
  limits.set_output(output_);
  limits.set_written(written_);
  limits.set_timeout(timeout_);
  limits.set_cpu_time(cpu_time_);
  if (!tasks_.empty()) limits.set_tasks(TRY_STATUS(ParseNumber("--tasks", tasks_)));
  if (!open_files_.empty()) {
    limits.set_open_files(TRY_STATUS(ParseNumber("--open-files", open_files_)));
  }
  if (cpus_.empty()) return absl::OkStatus();
  double cpus;
  if (!absl::SimpleAtod(cpus_, &cpus)) return For("--cpus", Mistake(cpus_, "is not a number"));
  limits.set_cpus(cpus);
  return absl::OkStatus();
}

absl::Status PolicyOptions::Build(const std::string& cwd, v1::RunRequest::Start& start) const {
  if (!policy_.empty()) *start.mutable_policy() = TRY_STATUS(ChoosePolicy(policy_));
  v1::Policy& options = *start.mutable_options();
  for (const std::string& word : read_only_) {
    RETURN_IF_ERROR(For("--ro", AddGrant(word, v1::FileRule::ACCESS_READ, cwd, options)));
  }
  for (const std::string& word : writable_) {
    RETURN_IF_ERROR(For("--rw", AddGrant(word, v1::FileRule::ACCESS_WRITE, cwd, options)));
  }
  for (const std::string& rule : connect_) {
    RETURN_IF_ERROR(For("--connect", NetworkRule::ParseConnect(rule).status()));
    options.mutable_network()->add_connect(rule);
  }
  for (const std::string& rule : listen_) {
    RETURN_IF_ERROR(For("--listen", NetworkRule::ParseListen(rule).status()));
    options.mutable_network()->add_listen(rule);
  }
  return BuildLimits(*options.mutable_limits());
}

}  // namespace kvmsbx
