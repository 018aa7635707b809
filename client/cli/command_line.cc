// The only file that sees CLI11. Just the command that was named is set up, which saves time.
#include "client/cli/command_line.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "policy/mistake.h"

namespace kvmsbx {
namespace {

constexpr char kOverview[] = R"(Runs Linux programs in KVM sandboxes.

Usage: kvmsbx-cli [--address ADDRESS] [--tls DIR] COMMAND ...

Commands:
%s
Examples:
  kvmsbx-cli run -- python3 -c 'print(6*7)'
  kvmsbx-cli run --rw . --timeout 30s -- make
  kvmsbx-cli run --help

Without --address or KVMSBX_ADDRESS, a private daemon is started when one is needed.
)";

class Parser : public Arguments {
 public:
  Parser(const std::string& name, const char* summary, Invocation& invocation)
      : app_(summary, name) {
    app_.formatter(formatter_);
    formatter_->column_width(30);
    formatter_->label("REQUIRED", "");
    Option("--address", "ADDRESS", invocation.addresses,
           "The daemon's unix:PATH or HOST:PORT (or KVMSBX_ADDRESS)");
    Option("--tls", "DIR", invocation.tls_directory,
           "Holds ca.crt, tls.crt and tls.key (or KVMSBX_TLS)");
  }

  void Flag(const char* names, bool& value, const char* help) override {
    app_.add_flag_callback(
        names, [&value] { value = true; }, help);
  }

  void Option(const char* names, const char* shape, std::string& value, const char* help) override {
    Add(names, help, [&value](const std::string& word) { value = word; })->type_name(shape);
  }

  void Option(const char* names, const char* shape, std::vector<std::string>& values,
              const char* help) override {
    Add(names, help, [&values](const std::string& word) {
      values.push_back(word);
    })->type_name(shape);
  }

  void Operand(const char* name, std::string& value, const char* help, bool required) override {
    Add(name, help, [&value](const std::string& word) { value = word; })->required(required);
  }

  void Operands(const char* name, std::vector<std::string>& values, const char* help) override {
    Add(name, help, [&values](const std::string& word) { values.push_back(word); })
        ->required()
        ->expected(1, -1)
        ->allow_extra_args();
  }

  void Program(std::vector<std::string>& words) override {
    app_.prefix_command();
    formatter_->takes_program = true;
    program_ = &words;
  }

  // False if help was asked for.
  absl::StatusOr<bool> Parse(std::vector<std::string> words) {
    try {
      std::reverse(words.begin(), words.end());
      app_.parse(words);
    } catch (const CLI::CallForHelp&) {
      return false;
    } catch (const CLI::ParseError& error) {
      return Misuse(Printable(error.what()));
    }
    if (program_ == nullptr) return true;
    *program_ = app_.remaining();
    if (!program_->empty() && program_->front() == "--") {
      program_->erase(program_->begin());
    } else if (!program_->empty() && program_->front().starts_with('-')) {
      return UnknownOption(program_->front());
    }
    return true;
  }

  absl::Status Misuse(absl::string_view message) const {
    return absl::InvalidArgumentError(absl::StrCat(message, " (see ", app_.get_name(), " --help)"));
  }

  bool lacks_program() const { return program_ != nullptr && program_->empty(); }
  std::string Help() const { return app_.help(); }

 private:
  struct Formatter : CLI::Formatter {
    std::string make_usage(const CLI::App* app, std::string name) const override {
      std::string usage = CLI::Formatter::make_usage(app, std::move(name));
      return takes_program ? usage.insert(usage.size() - 1, " -- PROGRAM [ARGS...]") : usage;
    }

    bool takes_program = false;
  };

  CLI::Option* Add(const std::string& names, const char* help,
                   std::function<void(const std::string&)> take) {
    const auto take_all = [names, take = std::move(take)](const CLI::results_t& words) {
      for (const std::string& word : words) {
        if (word.empty()) throw CLI::ValidationError(names, "the value is empty");
        take(word);
      }
      return true;
    };
    return app_.add_option(names, CLI::callback_t(take_all), help)->take_all();
  }

  absl::Status UnknownOption(const std::string& word) const {
    std::vector<std::string> known;
    for (const CLI::Option* option : app_.get_options()) known.push_back(option->get_name());
    const std::string name = word.substr(0, word.find('='));
    return Misuse(Mistake(name, "is not an option" + Suggestion(name, known)).message());
  }

  CLI::App app_;
  std::shared_ptr<Formatter> formatter_ = std::make_shared<Formatter>();
  std::vector<std::string>* program_ = nullptr;
};

// Lists the commands whose names start with `prefix`.
void PrintOverview(const std::vector<CommandEntry>& commands, const std::string& prefix) {
  std::string list;
  for (const CommandEntry& entry : commands) {
    if (!entry.name.starts_with(prefix)) continue;
    absl::StrAppendFormat(&list, "  %-17s%s\n", entry.name, entry.summary);
  }
  absl::PrintF(kOverview, list);
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(std::vector<std::string> words,
                                            const std::vector<CommandEntry>& commands) {
  Invocation invocation;
  bool version = false;
  std::vector<std::string> rest;
  Parser top("kvmsbx-cli", "", invocation);
  top.Flag("--version", version, "");
  top.Program(rest);
  TRY_STATUS(top.Parse(std::move(words)));
  if (version) {
    puts("kvmsbx-cli " KVMSBX_VERSION);
    return invocation;
  }
  if (!rest.empty() && rest[0] == "help") {
    rest.erase(rest.begin());
    rest.emplace_back("--help");
  }
  const bool grouped = !rest.empty() && rest[0] == "policy";
  const size_t length = grouped ? 2 : 1;
  if (rest.size() < length || rest[length - 1] == "--help" || rest[length - 1] == "-h") {
    PrintOverview(commands, grouped ? rest[0] : "");
    return invocation;
  }

  const std::string name = grouped ? absl::StrCat(rest[0], " ", rest[1]) : rest[0];
  std::vector<std::string> names;
  for (const CommandEntry& entry : commands) {
    names.push_back(entry.name);
    if (entry.name != name) continue;
    auto command = entry.make();
    Parser parser("kvmsbx-cli " + name, entry.summary, invocation);
    command->Declare(parser);
    if (TRY_STATUS(parser.Parse({rest.begin() + length, rest.end()}))) {
      if (parser.lacks_program()) return parser.Misuse("no program was given");
      invocation.command = std::move(command);
      return invocation;
    }
    absl::PrintF("%sExamples:\n", parser.Help());
    for (const absl::string_view line : absl::StrSplit(entry.examples, '\n')) {
      absl::PrintF("  kvmsbx-cli %s\n", line);
    }
    return invocation;
  }
  return top.Misuse(Mistake(name, "is not a command" + Suggestion(name, names)).message());
}

}  // namespace kvmsbx
