// A process in a sandbox, with its stdio joined to descriptors of the caller's.
//
//   auto process = TRY_STATUS(Process::Run(daemon, start));
//   v1::ProcessEvent end = TRY_STATUS(process.Communicate({}));
//
// Destroying it before that has returned kills the process, unless its sandbox is detached.
#pragma once

#include <functional>

#include "client/connection.h"

namespace kvmsbx {

class Process {
 public:
  struct Stdio {
    int input = STDIN_FILENO;  // -1 for none.
    int output = STDOUT_FILENO;
    int error = STDERR_FILENO;
  };

  static absl::StatusOr<Process> Run(const Connection& daemon, v1::RunRequest::Start start);
  static absl::StatusOr<Process> Exec(const Connection& daemon, v1::ExecRequest::Start start);

  // Copies stdio until the process has ended, and returns the event that says how. An output that
  // has lost its reader is closed for the process too. The caller must ignore SIGPIPE.
  absl::StatusOr<v1::ProcessEvent> Communicate(Stdio stdio);

  // Any thread may call these.
  absl::Status Signal(int signal, bool group) const;
  absl::Status Resize(const v1::TerminalSize& size) const;

  const v1::ProcessId& id() const { return id_; }

 private:
  template <typename Request>
  static absl::StatusOr<Process> Start(const Connection& daemon,
                                       api::Method<Request, v1::ProcessEvent> method,
                                       typename Request::Start start);
  explicit Process(Connection daemon) : daemon_(std::move(daemon)) {}

  void SendInput(int fd, int stop_fd);
  absl::Status Deliver(const v1::Output& output, Stdio& stdio) const;

  Connection daemon_;
  std::unique_ptr<Stream> stream_;
  v1::ProcessId id_;
  // A request of the call's type, and its input field.
  std::unique_ptr<google::protobuf::MessageLite> request_;
  std::string* input_ = nullptr;
};

}  // namespace kvmsbx
