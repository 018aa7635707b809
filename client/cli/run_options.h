// The options that describe a process and a policy, and what they turn into.
#pragma once

#include "client/cli/command.h"
#include "proto/api.pb.h"

namespace kvmsbx {

// A whole number of 32 bits. An error names `option`.
absl::StatusOr<uint32_t> ParseNumber(const char* option, const std::string& text);

// A word with a slash or a policy file's ending is a file, and any other the name of a stored one.
absl::StatusOr<v1::PolicyChoice> ChoosePolicy(const std::string& file_or_name);

class ProcessOptions {
 public:
  void Declare(Arguments& arguments);
  // A process that is not `attached` gets a terminal only when asked.
  absl::StatusOr<v1::ProcessSpec> Build(bool attached) const;

  int input_fd() const;

 private:
  std::vector<std::string> program_;
  std::vector<std::string> environment_;
  std::string directory_;
  std::string user_;
  bool terminal_ = false;
  bool no_terminal_ = false;
  bool no_input_ = false;
};

class PolicyOptions {
 public:
  void Declare(Arguments& arguments);
  // Sets `policy` and `options`. Relative paths start at `cwd`.
  absl::Status Build(const std::string& cwd, v1::RunRequest::Start& start) const;

 private:
  absl::Status BuildLimits(v1::Limits& limits) const;

  std::string policy_;
  std::vector<std::string> read_only_, writable_, connect_, listen_;
  std::string memory_, cpus_, tasks_, timeout_, cpu_time_, open_files_, output_, written_;
};

}  // namespace kvmsbx
