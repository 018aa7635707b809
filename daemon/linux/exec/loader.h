// Builds the memory of a new program, without disturbing the task that asks for it.
#pragma once

#include <fcntl.h>

#include <memory>
#include <string>
#include <vector>

#include "daemon/linux/task/task.h"

namespace kvmsbx {

struct ExecRequest {
  int dirfd = AT_FDCWD;
  std::string path;
  int at_flags = 0;
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
};

struct LoadedProgram {
  std::shared_ptr<AddressSpace> space;
  GuestAddr entry = 0;
  GuestAddr stack_pointer = 0;
  std::string name;
  Credentials credentials;
};

// How many bytes the arguments and environment may take, with their pointers.
size_t ArgumentLimit(const Task& task);

// `why` may say more than the error does.
Result<LoadedProgram> LoadProgram(Task& task, ExecRequest request, std::string& why);

}  // namespace kvmsbx
