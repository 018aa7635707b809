// The daemon's command line.
#pragma once

#include <string>
#include <vector>

namespace kvmsbx {

struct Options {
  // Exits after --help or a mistake.
  static Options Parse(int argc, char** argv);

  std::vector<std::string> listen;
  std::string group;
  std::string state_directory;
  std::string policy_directory;
  std::string tls_directory;
  std::string clients_file;
  std::string idle_exit;
  size_t warm = 3;
};

}  // namespace kvmsbx
