// Carries a process's stdio between its pipes and a Run or Exec call. Nothing is queued: a slow
// reader on either side holds up the writer on the other.
#pragma once

#include <functional>
#include <thread>

#include "daemon/server/call.h"
#include "daemon/server/registry.h"
#include "proto/api.pb.h"

namespace kvmsbx {

class StdioRelay {
 public:
  // Replaces its argument with the next piece of stdin. Returns false at the end.
  using InputSource = std::function<bool(std::string&)>;

  // `stdio` is as the supervisor sent it.
  StdioRelay(ServerCall& call, Sandbox& sandbox, uint32_t process, std::vector<UniqueFd> stdio);
  // The call must have finished, since only that stops the reading of input.
  ~StdioRelay();

  // Sends `started` and all output, and returns the event that tells of the exit. It waits for that
  // on `channel`.
  absl::StatusOr<v1::ProcessEvent> Run(const Channel& channel, std::string first_input,
                                       InputSource source);

 private:
  absl::Status StartInput(std::string first_input, InputSource source);
  // Sends what the pipe of `stream` holds, or closes it. Returns the number of bytes.
  absl::StatusOr<size_t> Forward(v1::Output::Stream stream);

  ServerCall& call_;
  Sandbox& sandbox_;
  const uint32_t process_;
  std::vector<UniqueFd> stdio_;
  v1::ProcessEvent output_;  // Reused, to keep its buffer.
  std::thread input_thread_;
};

}  // namespace kvmsbx
