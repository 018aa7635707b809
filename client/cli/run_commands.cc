// The commands that start a program.
#include "client/cli/attach.h"
#include "client/cli/display.h"
#include "client/cli/hints.h"
#include "client/cli/output_file.h"
#include "client/cli/run_options.h"
#include "client/cli/session.h"
#include "policy/mistake.h"
#include "policy/text/policy_text.h"
#include "policy/units.h"
#include "proto/json.h"

namespace kvmsbx {
namespace {

// Empty if it has been removed.
std::string CurrentDirectory() {
  char path[PATH_MAX];
  return getcwd(path, sizeof path) != nullptr ? path : "";
}

int Conclude(const v1::ExitStatus& exit, bool hints) {
  if (!exit.message().empty()) Say(exit.message());
  if (hints) HintAboutDenials(exit);
  return exit.code();
}

// What `run` and `policy learn` share.
class StartCommand : public Command {
 protected:
  void Declare(Arguments& arguments) override {
    policy_.Declare(arguments);
    process_.Declare(arguments);
    arguments.Option("--name", "NAME", name_, "Name the sandbox");
    arguments.Flag("-q,--quiet", quiet_, "Give no hints");
  }

  absl::StatusOr<v1::RunRequest::Start> Build(const Connection& daemon, bool attached) const {
    v1::RunRequest::Start start;
    start.set_name(Printable(name_));
    *start.mutable_process() = TRY_STATUS(process_.Build(attached));
    if (daemon.local()) start.mutable_process()->set_caller_cwd(CurrentDirectory());
    RETURN_IF_ERROR(policy_.Build(start.process().caller_cwd(), start));
    if (daemon.local() && !quiet_) HintAboutPath(start.process());
    return start;
  }

  PolicyOptions policy_;
  ProcessOptions process_;
  std::string name_;
  bool quiet_ = false;
};

class Run : public StartCommand {
  void Declare(Arguments& arguments) override {
    StartCommand::Declare(arguments);
    arguments.Flag("-d,--detach", detach_, "Print its name and leave it running");
    arguments.Option("--report", "FILE", report_, "Write how it ended and what it used, as JSON");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    if (detach_ && !report_.empty()) {
      return absl::InvalidArgumentError("a detached sandbox's report comes from `wait --json`");
    }
    const Connection daemon = TRY_STATUS(session.Connect());
    v1::RunRequest::Start start = TRY_STATUS(Build(daemon, !detach_));
    const OutputFile report = TRY_STATUS(OutputFile::Open(report_));
    start.set_detached(detach_);
    const bool terminal = start.process().has_terminal();
    Process process = TRY_STATUS(Process::Run(daemon, std::move(start)));
    if (detach_) return Announce(daemon, process.id().sandbox());
    const auto end = TRY_STATUS(Attach(process, {.input = process_.input_fd()}, terminal));
    if (!report_.empty()) RETURN_IF_ERROR(report.Write(ToJson(end.exit()) + "\n"));
    return Conclude(end.exit(), !quiet_);
  }

  // A program that could not be started at all should not look like a success.
  absl::StatusOr<int> Announce(const Connection& daemon, const std::string& name) const {
    v1::InspectRequest inspect;
    inspect.set_sandbox(name);
    const v1::ExitStatus exit = daemon.Call(api::kInspect, inspect).value_or(v1::Sandbox()).exit();
    if (exit.reason() != v1::ExitStatus::REASON_NOT_FOUND &&
        exit.reason() != v1::ExitStatus::REASON_CANNOT_EXECUTE) {
      Print(name);
      return 0;
    }
    v1::RemoveRequest remove;
    remove.set_sandbox(name);
    daemon.Call(api::kRemove, remove).IgnoreError();
    return Conclude(exit, !quiet_);
  }

  bool detach_ = false;
  std::string report_;
};

class Learn : public StartCommand {
  void Declare(Arguments& arguments) override {
    StartCommand::Declare(arguments);
    arguments.Option("-o,--out", "FILE", out_,
                     "Write the policy here. Without this it goes to stdout, and the program's "
                     "output to stderr");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const Connection daemon = TRY_STATUS(session.Connect());
    v1::RunRequest::Start start = TRY_STATUS(Build(daemon, true));
    const OutputFile out = TRY_STATUS(OutputFile::Open(out_));
    start.set_learn(true);
    const bool terminal = start.process().has_terminal();
    Process process = TRY_STATUS(Process::Run(daemon, std::move(start)));
    const Process::Stdio stdio{.input = process_.input_fd(),
                               .output = out_.empty() ? STDERR_FILENO : STDOUT_FILENO};
    const auto end = TRY_STATUS(Attach(process, stdio, terminal));
    const int code = Conclude(end.exit(), !quiet_);
    if (!end.has_learned() || end.exit().reason() == v1::ExitStatus::REASON_NOT_FOUND) return code;
    if (code != 0) Say(absl::StrCat("it ended with status ", code, ", so the policy may be short"));
    const std::string text = FormatPolicy(end.learned());
    if (out_.empty()) fputs(text.c_str(), stdout);
    RETURN_IF_ERROR(out.Write(text));
    return code;
  }

  std::string out_;
};

class Exec : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "A running sandbox");
    process_.Declare(arguments);
    arguments.Option("--timeout", "DURATION", timeout_, "Kill it after this (exit status 124)");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::ExecRequest::Start start;
    start.set_sandbox(Printable(sandbox_));
    *start.mutable_process() = TRY_STATUS(process_.Build(true));
    if (!timeout_.empty()) {
      const absl::Duration timeout = TRY_STATUS(ParseDuration(timeout_));
      if (timeout != absl::InfiniteDuration()) {
        start.mutable_process()->set_timeout_ms(
            absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1))));
      }
    }
    const bool terminal = start.process().has_terminal();
    Process process = TRY_STATUS(Process::Exec(TRY_STATUS(session.Connect()), std::move(start)));
    const auto end = TRY_STATUS(Attach(process, {.input = process_.input_fd()}, terminal));
    return Conclude(end.exit(), true);
  }

  std::string sandbox_;
  ProcessOptions process_;
  std::string timeout_;
};

}  // namespace

std::vector<CommandEntry> RunCommands() {
  return {
      {"run", "Run a program in a new sandbox",
       "run -- python3 -c 'print(6*7)'\n"
       "run --rw . --memory 512MiB --timeout 1m -- make -j2\n"
       "run --connect example.org:443 -- curl https://example.org\n"
       "run -d --name web --ro ./site:/srv --listen 127.0.0.1:8000 -w /srv -- python3 -m "
       "http.server",
       CommandEntry::Make<Run>},
      {"exec", "Run another program in a running sandbox",
       "exec web -- ps ax\n"
       "exec web --timeout 5s -w /tmp -- sh -c 'wc -l *'",
       CommandEntry::Make<Exec>},
      {"policy learn", "Run a TRUSTED program with all your access, and write the policy it needs",
       "policy learn -o git.yaml -- git status\n"
       "run --policy git.yaml -- git status",
       CommandEntry::Make<Learn>},
  };
}

}  // namespace kvmsbx
