// Watches a trusted program that may use everything, and writes the policy that it needed.
#pragma once

#include <absl/time/time.h>

#include <map>
#include <string>

#include "policy/file_rules.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

class Learner {
 public:
  using Use = internal::Notice::Used::Use;

  // The rules that open the host to the program.
  static FileRules::Map OpenView(const FileRules::Map& defaults, const std::string& caller_cwd);

  // What is made after this moment is the program's own.
  Learner();

  void Note(Use use, absl::string_view path);
  // Adds the rules for what was used and that `defaults` do not give.
  void WriteRules(const FileRules::Map& defaults, v1::Policy& policy) const;

 private:
  bool Existed(const std::string& path) const;
  std::map<std::string, Use> Needs(const FileRules::Map& defaults) const;

  absl::Time started_;
  std::map<std::string, Use> used_;
};

}  // namespace kvmsbx
