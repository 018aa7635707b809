// The commands that look at or act on sandboxes that exist.
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <csignal>

#include "base/files.h"
#include "client/cli/command.h"
#include "client/cli/display.h"
#include "client/cli/hints.h"
#include "client/cli/session.h"
#include "client/copy.h"
#include "policy/mistake.h"
#include "policy/text/policy_text.h"
#include "policy/units.h"

namespace kvmsbx {
namespace {

constexpr size_t kCommandColumns = 60;

template <typename Request>
Request About(const std::string& sandbox) {
  Request request;
  request.set_sandbox(Printable(sandbox));
  return request;
}

// "exited 0", "timeout 124".
std::string Ending(const v1::ExitStatus& exit) {
  return absl::StrCat(EnumWords(v1::ExitStatus::Reason_Name(exit.reason())), " ", exit.code());
}

void PrintSandboxes(const std::vector<v1::Sandbox>& sandboxes) {
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "STATE", "TIME", "CPU", "MEMORY", "POLICY", "COMMAND"}};
  for (const v1::Sandbox& sandbox : sandboxes) {
    std::string command = absl::StrJoin(sandbox.command(), " ");
    if (command.size() > kCommandColumns) command = command.substr(0, kCommandColumns - 3) + "...";
    const v1::Usage& usage = sandbox.usage();
    rows.push_back({sandbox.name(), sandbox.has_exit() ? Ending(sandbox.exit()) : "running",
                    FormatElapsed(usage.wall_time_us()), FormatElapsed(usage.cpu_time_us()),
                    sandbox.has_exit() ? "-" : FormatSize(usage.memory_bytes()),
                    sandbox.policy_name().empty() ? "-" : sandbox.policy_name(), command});
  }
  PrintTable(rows);
}

// Goes on after a failure, and ends with kExitFailure if there was one.
int ForEach(const std::vector<std::string>& names,
            absl::FunctionRef<absl::Status(const std::string&)> act) {
  int code = 0;
  for (const std::string& name : names) {
    if (const absl::Status status = act(name); !status.ok()) {
      Say(status.message());
      code = kExitFailure;
    }
  }
  return code;
}

class Ps : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Json(json_);
    arguments.Flag("-q,--quiet", names_only_, "Print only names");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const auto all = TRY_STATUS(session.Call(api::kList, {})).sandboxes();
    if (json_) {
      PrintJsonArray({all.pointer_begin(), all.pointer_end()});
    } else if (names_only_) {
      for (const v1::Sandbox& sandbox : all) Print(sandbox.name());
    } else {
      PrintSandboxes({all.begin(), all.end()});
    }
    return 0;
  }

  bool json_ = false;
  bool names_only_ = false;
};

class Inspect : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "Its name");
    arguments.Json(json_);
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const auto sandbox =
        TRY_STATUS(session.Call(api::kInspect, About<v1::InspectRequest>(sandbox_)));
    if (json_) {
      PrintJson(sandbox);
      return 0;
    }
    PrintSandboxes({sandbox});
    printf("\n# Its policy, generation %lu\n%s", sandbox.generation(),
           FormatPolicy(sandbox.policy()).c_str());
    return 0;
  }

  std::string sandbox_;
  bool json_ = false;
};

class Logs : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "A detached sandbox");
    arguments.Flag("-f,--follow", follow_, "Go on until it ends");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    auto request = About<v1::LogsRequest>(sandbox_);
    request.set_follow(follow_);
    const Connection daemon = TRY_STATUS(session.Connect());
    RETURN_IF_ERROR(daemon.ForEach(api::kLogs, request, [](const v1::Output& output) {
      if (output.dropped() > 0) {
        Say(absl::StrCat("the log no longer holds ", FormatSize(output.dropped()), " from here"));
      }
      const int fd = output.stream() == v1::Output::STREAM_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
      return WriteAll(fd, output.data()) ? absl::OkStatus() : ErrnoStatus("cannot write the log");
    }));
    return 0;
  }

  std::string sandbox_;
  bool follow_ = false;
};

class Wait : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "Its name");
    arguments.Flag("--json", json_, "Print the whole report");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const auto exit = TRY_STATUS(session.Call(api::kWait, About<v1::WaitRequest>(sandbox_)));
    if (json_) {
      PrintJson(exit);
    } else {
      Print(absl::StrCat(exit.code()));
      if (!exit.message().empty()) Say(exit.message());
      HintAboutDenials(exit);
    }
    return exit.code();
  }

  std::string sandbox_;
  bool json_ = false;
};

class Kill : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operands("SANDBOX", sandboxes_, "Their names");
    arguments.Option("-s,--signal", "SIGNAL", signal_, "A name or a number (default: KILL)");
  }

  absl::StatusOr<int> Number() const {
    if (int number; absl::SimpleAtoi(signal_, &number) && number > 0 && number < NSIG)
      return number;
    const std::string name(absl::StripPrefix(absl::AsciiStrToUpper(signal_), "SIG"));
    std::vector<std::string> names;
    for (int number = 1; sigabbrev_np(number) != nullptr; ++number) {
      if (name == names.emplace_back(sigabbrev_np(number))) return number;
    }
    return Mistake(signal_, "is not a signal" + Suggestion(name, names));
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::SignalRequest request;
    request.set_signal(TRY_STATUS(Number()));
    const Connection daemon = TRY_STATUS(session.Connect());
    return ForEach(sandboxes_, [&](const std::string& name) {
      *request.mutable_id() = About<v1::ProcessId>(name);
      return daemon.Call(api::kSignal, request).status();
    });
  }

  std::vector<std::string> sandboxes_;
  std::string signal_ = "KILL";
};

class Rm : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operands("SANDBOX", sandboxes_, "Their names");
    arguments.Flag("-f,--force", force_, "Kill those that are running");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const Connection daemon = TRY_STATUS(session.Connect());
    return ForEach(sandboxes_, [&](const std::string& name) {
      auto request = About<v1::RemoveRequest>(name);
      request.set_force(force_);
      return daemon.Call(api::kRemove, request).status();
    });
  }

  std::vector<std::string> sandboxes_;
  bool force_ = false;
};

class Cp : public Command {
  struct Place {
    // SANDBOX:PATH if a colon comes before any slash.
    explicit Place(const std::string& word) : path(word) {
      const size_t mark = word.find_first_of(":/");
      if (mark == 0 || mark == std::string::npos || word[mark] != ':') return;
      sandbox = Printable(word.substr(0, mark));
      path = mark + 1 == word.size() ? "." : word.substr(mark + 1);
    }

    std::string sandbox;
    std::string path;
  };

  void Declare(Arguments& arguments) override {
    arguments.Operand("FROM", from_, "PATH or SANDBOX:PATH");
    arguments.Operand("TO", to_, "The other of the two");
    arguments.Option("--max-size", "SIZE", max_size_, "Copy no more out (default: 16GiB)");
    arguments.Flag("--unsafe-links", options_.unsafe_links,
                   "Keep symbolic links that lead out of what is copied out");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    const Place from(from_), to(to_);
    if (from.sandbox.empty() == to.sandbox.empty()) {
      return absl::InvalidArgumentError(
          "exactly one side must be SANDBOX:PATH; write ./a:b for a file with a colon");
    }
    if (!max_size_.empty()) options_.max_bytes = TRY_STATUS(ParseSize(max_size_));
    options_.skipped = [](const std::string& path, const char* reason) {
      Say(absl::StrCat("left out ", Printable(path), ": ", reason));
    };
    const Connection daemon = TRY_STATUS(session.Connect());
    RETURN_IF_ERROR(from.sandbox.empty()
                        ? Upload(daemon, from.path, to.sandbox, to.path, options_.skipped)
                        : Download(daemon, from.sandbox, from.path, to.path, options_));
    return 0;
  }

  std::string from_, to_, max_size_;
  TreeWriter::Options options_;
};

class Events : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "Only this one's, until it is removed", false);
    arguments.Json(json_);
    arguments.Flag("--no-follow", no_follow_, "Print the recent ones, and stop");
  }

  static std::string Detail(const v1::Event& event) {
    if (event.has_denial()) {
      return absl::StrCat(": ", DescribeDenial(event.denial()), " (", event.denial().rule(), ")");
    }
    if (event.has_exit()) {
      const std::string& message = event.exit().message();
      return absl::StrCat(": status ", event.exit().code(), message.empty() ? "" : ", ", message);
    }
    if (event.dropped() > 0) return absl::StrCat(": ", event.dropped(), " events");
    if (event.kind() != v1::Event::KIND_POLICY_UPDATED) return "";
    return absl::StrCat(": generation ", event.generation());
  }

  absl::StatusOr<int> Execute(Session& session) override {
    auto request = About<v1::EventsRequest>(sandbox_);
    request.set_follow(!no_follow_);
    const Connection daemon = TRY_STATUS(session.Connect());
    RETURN_IF_ERROR(daemon.ForEach(api::kEvents, request, [&](const v1::Event& event) {
      if (json_) {
        PrintJson(event);
      } else {
        Print(absl::StrCat(FormatTime(event.unix_time_us(), true), "  ", event.sandbox(), "  ",
                           EnumWords(v1::Event::Kind_Name(event.kind())), Detail(event)));
      }
      return Flush();
    }));
    return 0;
  }

  std::string sandbox_;
  bool json_ = false;
  bool no_follow_ = false;
};

}  // namespace

std::vector<CommandEntry> SandboxCommands() {
  return {
      {"ps", "List sandboxes", "ps\nps --json", CommandEntry::Make<Ps>},
      {"inspect", "Show one sandbox and its policy", "inspect web", CommandEntry::Make<Inspect>},
      {"logs", "Print a detached sandbox's output", "logs -f web", CommandEntry::Make<Logs>},
      {"wait", "Wait for a sandbox to end; print its status and exit with it",
       "wait job\nwait --json job > report.json", CommandEntry::Make<Wait>},
      {"kill", "End a sandbox, or signal its first process", "kill web\nkill -s TERM web",
       CommandEntry::Make<Kill>},
      {"rm", "Remove a sandbox with its log and private files", "rm job\nrm -f web",
       CommandEntry::Make<Rm>},
      {"cp", "Copy files and directories into or out of a sandbox",
       "cp ./src job:/tmp\ncp job:/tmp/out ./results\ncp job:/tmp/answer /dev/stdout",
       CommandEntry::Make<Cp>},
      {"events", "Follow denials and life-cycle events",
       "events\nevents web --json\nevents --no-follow", CommandEntry::Make<Events>},
  };
}

}  // namespace kvmsbx
