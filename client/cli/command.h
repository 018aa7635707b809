// What a command of kvmsbx-cli is. Each is a class that declares its arguments and then acts.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"

namespace kvmsbx {

class Session;

// The exit status when kvmsbx itself fails.
inline constexpr int kExitFailure = 125;

// `names` is as in "-e,--env", and `shape` as in "KEY=VALUE".
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void Flag(const char* names, bool& value, const char* help) = 0;
  // An empty value is refused, so an empty string means that the option was not given.
  virtual void Option(const char* names, const char* shape, std::string& value,
                      const char* help) = 0;
  virtual void Option(const char* names, const char* shape, std::vector<std::string>& values,
                      const char* help) = 0;
  virtual void Operand(const char* name, std::string& value, const char* help,
                       bool required = true) = 0;
  // One or more.
  virtual void Operands(const char* name, std::vector<std::string>& values, const char* help) = 0;
  // Everything after "--", or from the first word that is nothing else.
  virtual void Program(std::vector<std::string>& words) = 0;

  void Json(bool& value) { Flag("--json", value, "Print JSON"); }
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void Declare(Arguments& arguments) = 0;
  // Returns the exit status. An error is printed, and gives kExitFailure.
  virtual absl::StatusOr<int> Execute(Session& session) = 0;
};

struct CommandEntry {
  template <typename T>
  static std::unique_ptr<Command> Make() {
    return std::make_unique<T>();
  }

  // "ps", "policy push".
  std::string name;
  const char* summary;
  // Each line is what follows "kvmsbx-cli".
  const char* examples;
  std::unique_ptr<Command> (*make)();
};

std::vector<CommandEntry> RunCommands();
std::vector<CommandEntry> SandboxCommands();
std::vector<CommandEntry> PolicyCommands();
std::vector<CommandEntry> DoctorCommands();

}  // namespace kvmsbx
