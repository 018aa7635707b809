#include "client/process.h"

#include <sys/eventfd.h>

#include <thread>

#include "base/files.h"
#include "proto/rendezvous.h"

namespace kvmsbx {
namespace {

constexpr size_t kFirstReadBytes = 4096;
constexpr int kBackgroundPauseMs = 200;

// What is typed then is meant for another job, and reading it would stop this one.
bool InBackgroundOf(int fd) {
  const pid_t foreground = tcgetpgrp(fd);
  return foreground > 0 && foreground != getpgrp();
}

absl::Status EndedEarly(Stream& stream) {
  RETURN_IF_ERROR(stream.Finish());
  return absl::InternalError("the daemon ended the call without an answer");
}

// A pipe that has been filled in one go carries a bulk stream, which moves with far fewer wake-ups
// through a larger one. Any other kind of file refuses.
void WidenIfFilled(int fd, size_t moved, bool& widened) {
  constexpr size_t kDefaultPipeBytes = 64 << 10;
  constexpr int kWidePipeBytes = 1 << 20;
  if (moved >= kDefaultPipeBytes && !std::exchange(widened, true))
    fcntl(fd, F_SETPIPE_SZ, kWidePipeBytes);
}

}  // namespace

template <typename Request>
absl::StatusOr<Process> Process::Start(const Connection& daemon,
                                       api::Method<Request, v1::ProcessEvent> method,
                                       typename Request::Start start) {
  Process process(daemon);
  process.stream_ = daemon.Open(method);
  auto request = std::make_unique<Request>();
  *request->mutable_start() = std::move(start);
  process.stream_->Write(*request);
  v1::ProcessEvent event;
  if (!process.stream_->Read(event)) return EndedEarly(*process.stream_);
  process.id_ = event.started();
  request->clear_start();
  process.input_ = request->mutable_input();
  process.request_ = std::move(request);
  return process;
}

absl::StatusOr<Process> Process::Run(const Connection& daemon, v1::RunRequest::Start start) {
  return Start(daemon, api::kRun, std::move(start));
}

absl::StatusOr<Process> Process::Exec(const Connection& daemon, v1::ExecRequest::Start start) {
  return Start(daemon, api::kExec, std::move(start));
}

void Process::SendInput(int fd, int stop_fd) {
  const bool terminal = isatty(fd);
  bool widened = false;
  while (fd >= 0) {
    pollfd fds[] = {{stop_fd, POLLIN}, {fd, POLLIN}};
    if (poll(fds, 2, -1) < 0) continue;
    if (fds[0].revents != 0) return;
    if (terminal && InBackgroundOf(fd)) {
      poll(fds, 1, kBackgroundPauseMs);
      continue;
    }
    // Growing a string clears it, so the size follows what the source has been giving.
    input_->resize(std::clamp(2 * input_->size(), kFirstReadBytes, kChunkBytes));
    const ssize_t got = read(fd, input_->data(), input_->size());
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (got <= 0) break;
    input_->resize(got);
    WidenIfFilled(fd, input_->size(), widened);
    if (!stream_->Write(*request_)) return;
  }
  stream_->CloseWriting();
}

absl::Status Process::Deliver(const v1::Output& output, Stdio& stdio) const {
  int& fd = output.stream() == v1::Output::STREAM_STDOUT ? stdio.output : stdio.error;
  if (fd < 0 || WriteAll(fd, output.data())) return absl::OkStatus();
  if (errno != EPIPE) return ErrnoStatus("cannot write the program's output");
  fd = -1;
  v1::CloseOutputRequest request;
  *request.mutable_id() = id_;
  request.set_stream(output.stream());
  daemon_.Call(api::kCloseOutput, request).IgnoreError();  // It may have ended meanwhile.
  return absl::OkStatus();
}

absl::StatusOr<v1::ProcessEvent> Process::Communicate(Stdio stdio) {
  const UniqueFd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return ErrnoStatus("eventfd");
  std::thread sender(&Process::SendInput, this, stdio.input, stop.get());
  v1::ProcessEvent event;
  absl::Status delivered;
  bool widened = false;
  while (delivered.ok() && stream_->Read(event) && !event.has_exit()) {
    if (!event.has_output()) continue;
    WidenIfFilled(stdio.output, event.output().data().size(), widened);
    delivered = Deliver(event.output(), stdio);
  }
  eventfd_write(stop.get(), 1);
  // After an exit the daemon ends the call itself, which wakes the sender.
  if (!delivered.ok()) stream_->Cancel();
  sender.join();
  RETURN_IF_ERROR(delivered);
  if (!event.has_exit()) return EndedEarly(*stream_);
  return event;
}

absl::Status Process::Signal(int signal, bool group) const {
  v1::SignalRequest request;
  *request.mutable_id() = id_;
  request.set_signal(signal);
  request.set_group(group);
  return daemon_.Call(api::kSignal, request).status();
}

absl::Status Process::Resize(const v1::TerminalSize& size) const {
  v1::ResizeRequest request;
  *request.mutable_id() = id_;
  *request.mutable_size() = size;
  return daemon_.Call(api::kResize, request).status();
}

}  // namespace kvmsbx
