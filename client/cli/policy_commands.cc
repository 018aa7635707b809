// The commands for policy files and named policies.
#include <thread>

#include "client/cli/display.h"
#include "client/cli/run_options.h"
#include "client/cli/session.h"
#include "policy/mistake.h"
#include "policy/text/policy_file.h"
#include "proto/records.pb.h"

namespace kvmsbx {
namespace {

constexpr char kIfGeneration[] = "--if-generation";

void PrintPushResult(const std::string& prefix, const v1::PushResult& result) {
  Print(absl::StrCat(prefix, result.name(), " is at generation ", result.generation(),
                     ", in force in ", result.sandboxes(),
                     result.sandboxes() == 1 ? " sandbox" : " sandboxes"));
  for (const v1::PushResult::Stopped& stopped : result.stopped()) {
    Say(absl::StrCat(prefix, "stopped ", stopped.sandbox(), ": ", stopped.reason()));
  }
}

class Check : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operands("FILE", files_, "Policies in YAML or JSON");
  }

  absl::StatusOr<int> Execute(Session&) override {
    int code = 0;
    for (const std::string& file : files_) {
      if (const absl::Status status = ReadPolicyFile(file).status(); status.ok()) {
        Print(file + ": ok");
      } else {
        // Bare, as editors expect it from a compiler.
        fprintf(stderr, "%s\n", std::string(status.message()).c_str());
        code = 1;
      }
    }
    return code;
  }

  std::vector<std::string> files_;
};

class Push : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("FILE", file_, "A policy. Without a name in it, the file's name is used");
    arguments.Option("--name", "NAME", name_, "Store it under this name instead");
    arguments.Option(kIfGeneration, "N", if_generation_, "Only if this is current; 0 if it is new");
    arguments.Json(json_);
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::PushPolicyRequest request;
    v1::Policy& policy = *request.mutable_policy() = TRY_STATUS(ReadPolicyFile(file_));
    if (!name_.empty()) policy.set_name(Printable(name_));
    if (policy.name().empty()) policy.set_name(Printable(PolicyFileStem(file_)));
    if (policy.name().empty()) return Mistake(file_, "has no name in it; add one, or give --name");
    if (!if_generation_.empty()) {
      request.set_if_generation(TRY_STATUS(ParseNumber(kIfGeneration, if_generation_)));
    }
    if (session.addresses().size() > 1) return PushToAll(session, request);
    const auto result = TRY_STATUS(session.Call(api::kPushPolicy, request));
    json_ ? PrintJson(result) : PrintPushResult("", result);
    return 0;
  }

  int PushToAll(const Session& session, const v1::PushPolicyRequest& request) const {
    std::vector<internal::PushOutcome> outcomes(session.addresses().size());
    std::vector<std::thread> threads;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      outcomes[i].set_address(Printable(session.addresses()[i]));
      threads.emplace_back([&, &outcome = outcomes[i], i] {
        const auto daemon = session.ConnectTo(session.addresses()[i]);
        const auto result = daemon.ok() ? daemon->Call(api::kPushPolicy, request) : daemon.status();
        if (result.ok()) *outcome.mutable_result() = *result;
        outcome.set_error(Printable(result.status().message()));
      });
    }
    for (std::thread& thread : threads) thread.join();
    int code = 0;
    std::vector<const google::protobuf::Message*> all;
    for (const internal::PushOutcome& outcome : outcomes) {
      all.push_back(&outcome);
      if (!outcome.has_result()) code = kExitFailure;
      if (json_) continue;
      const std::string prefix = outcome.address() + ": ";
      outcome.has_result() ? PrintPushResult(prefix, outcome.result())
                           : Print(absl::StrCat(prefix, "FAILED: ", outcome.error()));
    }
    if (json_) PrintJsonArray(all);
    return code;
  }

  std::string file_, name_, if_generation_;
  bool json_ = false;
};

class RollBack : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("NAME", name_, "A stored policy");
    arguments.Operand("GENERATION", generation_, "By default, the one before the current", false);
    arguments.Option(kIfGeneration, "N", if_generation_, "Only if this is current");
    arguments.Json(json_);
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::RollBackPolicyRequest request;
    request.set_name(Printable(name_));
    request.set_generation(TRY_STATUS(ParseNumber("GENERATION", generation_)));
    if (!if_generation_.empty()) {
      request.set_if_generation(TRY_STATUS(ParseNumber(kIfGeneration, if_generation_)));
    }
    const auto result = TRY_STATUS(session.Call(api::kRollBackPolicy, request));
    json_ ? PrintJson(result) : PrintPushResult("", result);
    return 0;
  }

  std::string name_, generation_ = "0", if_generation_;
  bool json_ = false;
};

class Get : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("NAME", name_, "A stored policy");
    arguments.Option("--generation", "N", generation_, "An earlier one");
    arguments.Json(json_);
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::GetPolicyRequest request;
    request.set_name(Printable(name_));
    request.set_generation(TRY_STATUS(ParseNumber("--generation", generation_)));
    const auto version = TRY_STATUS(session.Call(api::kGetPolicy, request));
    if (json_) {
      PrintJson(version);
    } else {
      Print(absl::StrCat("# generation ", version.generation(), ", pushed by ", version.author(),
                         " at ", FormatTime(version.unix_time_us())));
      fputs(FormatPolicy(version.policy()).c_str(), stdout);
    }
    return 0;
  }

  std::string name_, generation_ = "0";
  bool json_ = false;
};

class List : public Command {
 protected:
  void Declare(Arguments& arguments) override { arguments.Json(json_); }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::ListPoliciesRequest request;
    request.set_name(Printable(name_));
    const auto all = TRY_STATUS(session.Call(api::kListPolicies, request)).policies();
    std::vector<std::vector<std::string>> rows = {{"NAME", "GENERATION", "PUSHED", "BY"}};
    for (const v1::PolicyVersion& version : all) {
      rows.push_back({version.name(), absl::StrCat(version.generation()),
                      FormatTime(version.unix_time_us()), version.author()});
    }
    json_ ? PrintJsonArray({all.pointer_begin(), all.pointer_end()}) : PrintTable(rows);
    return 0;
  }

  std::string name_;
  bool json_ = false;
};

class History : public List {
  void Declare(Arguments& arguments) override {
    arguments.Operand("NAME", name_, "A stored policy");
    List::Declare(arguments);
  }
};

class Rm : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("NAME", name_, "A stored policy that no running sandbox uses");
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::RemovePolicyRequest request;
    request.set_name(Printable(name_));
    RETURN_IF_ERROR(session.Call(api::kRemovePolicy, request).status());
    return 0;
  }

  std::string name_;
};

class Set : public Command {
  void Declare(Arguments& arguments) override {
    arguments.Operand("SANDBOX", sandbox_, "Its name");
    arguments.Operand("POLICY", policy_, "A file, or the name of a stored policy to follow");
    arguments.Flag("--keep-options", keep_options_, "Keep what the options of `run` added");
    arguments.Option(kIfGeneration, "N", if_generation_, "Only if the sandbox's is this");
    arguments.Json(json_);
  }

  absl::StatusOr<int> Execute(Session& session) override {
    v1::SetPolicyRequest request;
    request.set_sandbox(Printable(sandbox_));
    *request.mutable_policy() = TRY_STATUS(ChoosePolicy(policy_));
    request.set_keep_options(keep_options_);
    if (!if_generation_.empty()) {
      request.set_if_generation(TRY_STATUS(ParseNumber(kIfGeneration, if_generation_)));
      if (request.if_generation() == 0) {
        return absl::InvalidArgumentError("a sandbox's generations count from 1");
      }
    }
    const auto result = TRY_STATUS(session.Call(api::kSetPolicy, request));
    json_ ? PrintJson(result)
          : Print(absl::StrCat(sandbox_, " is at generation ", result.generation()));
    return 0;
  }

  std::string sandbox_, policy_, if_generation_;
  bool keep_options_ = false;
  bool json_ = false;
};

}  // namespace

std::vector<CommandEntry> PolicyCommands() {
  return {
      {"policy check", "Report the mistakes in policy files", "policy check web.yaml",
       CommandEntry::Make<Check>},
      {"policy push", "Store a policy, and update every sandbox that uses its name",
       "policy push web.yaml\n"
       "policy push --if-generation 3 web.yaml\n"
       "policy push --address a:7443,b:7443 --tls certs/ops web.yaml",
       CommandEntry::Make<Push>},
      {"policy get", "Print a stored policy", "policy get web\npolicy get web --generation 2",
       CommandEntry::Make<Get>},
      {"policy list", "List stored policies", "policy list", CommandEntry::Make<List>},
      {"policy history", "List the generations of one", "policy history web",
       CommandEntry::Make<History>},
      {"policy rollback", "Push an earlier generation again",
       "policy rollback web\npolicy rollback web 2", CommandEntry::Make<RollBack>},
      {"policy rm", "Remove a stored policy and its history", "policy rm web",
       CommandEntry::Make<Rm>},
      {"policy set", "Replace the policy of one sandbox",
       "policy set job offline.yaml\npolicy set job web", CommandEntry::Make<Set>},
  };
}

}  // namespace kvmsbx
