#include "daemon/server/stdio_relay.h"

#include <absl/time/clock.h>
#include <sys/ioctl.h>

#include "base/files.h"
#include "proto/rendezvous.h"

namespace kvmsbx {
namespace {

// An exec may leave children behind that hold its pipes. Once it has ended, its output is read
// for no more waiting and no more bytes than this.
constexpr absl::Duration kLingerTime = absl::Milliseconds(500);
constexpr int64_t kLingerBytes = 8 << 20;

}  // namespace

StdioRelay::StdioRelay(ServerCall& call, Sandbox& sandbox, uint32_t process,
                       std::vector<UniqueFd> stdio)
    : call_(call), sandbox_(sandbox), process_(process), stdio_(std::move(stdio)) {
  stdio_.resize(3);
  for (const UniqueFd& fd : stdio_) fcntl(fd.get(), F_SETFL, O_NONBLOCK);
  const absl::MutexLock lock(&sandbox_.mutex);
  sandbox_.closed_outputs[process_] = {};
}

StdioRelay::~StdioRelay() {
  if (input_thread_.joinable()) input_thread_.join();
  const absl::MutexLock lock(&sandbox_.mutex);
  sandbox_.closed_outputs.erase(process_);
}

absl::Status StdioRelay::StartInput(std::string first_input, InputSource source) {
  try {
    input_thread_ =
        std::thread([pipe = std::move(stdio_[STDIN_FILENO]), stop = call_.done_fd(),
                     data = std::move(first_input), next = std::move(source)]() mutable {
          while (WriteAll(pipe.get(), data, stop) && next(data)) {
          }
          pipe.Reset();
        });
    return absl::OkStatus();
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
}

absl::StatusOr<size_t> StdioRelay::Forward(v1::Output::Stream stream) {
  UniqueFd& pipe = stdio_[stream];
  int held = 0;
  ioctl(pipe.get(), FIONREAD, &held);
  std::string& data = *output_.mutable_output()->mutable_data();
  data.resize(std::clamp<size_t>(held, 1, kChunkBytes));
  const ssize_t got = read(pipe.get(), data.data(), data.size());
  if (got < 0 && errno == EAGAIN) return 0;
  {
    const absl::MutexLock lock(&sandbox_.mutex);
    if (got <= 0 || sandbox_.closed_outputs[process_].contains(stream)) {
      pipe.Reset();
      return 0;
    }
  }
  data.resize(got);
  output_.mutable_output()->set_stream(stream);
  if (!call_.Write(output_)) return ClientGone();
  return got;
}

absl::StatusOr<v1::ProcessEvent> StdioRelay::Run(const Channel& channel, std::string first_input,
                                                 InputSource source) {
  internal::Request wait;
  wait.mutable_wait()->set_process(process_);
  RETURN_IF_ERROR(channel.Send(wait));
  v1::ProcessEvent event;
  event.mutable_started()->set_sandbox(sandbox_.name);
  event.mutable_started()->set_process(process_);
  if (!call_.Write(event)) return ClientGone();
  event.Clear();
  RETURN_IF_ERROR(StartInput(std::move(first_input), std::move(source)));

  absl::Duration time_left = kLingerTime;
  int64_t bytes_left = kLingerBytes;
  while (!event.has_exit() || stdio_[STDOUT_FILENO].valid() || stdio_[STDERR_FILENO].valid()) {
    const bool lingering = event.has_exit() && process_ != 0;
    if (lingering && (time_left <= absl::ZeroDuration() || bytes_left <= 0)) break;
    pollfd fds[] = {{call_.done_fd(), POLLIN},
                    {stdio_[STDOUT_FILENO].get(), POLLIN},
                    {stdio_[STDERR_FILENO].get(), POLLIN},
                    {event.has_exit() ? -1 : channel.fd(), POLLIN}};
    const absl::Time before = absl::Now();
    const timespec timeout = absl::ToTimespec(time_left);
    ppoll(fds, std::size(fds), lingering ? &timeout : nullptr, nullptr);
    if (lingering) time_left -= absl::Now() - before;
    if (fds[0].revents != 0) return ClientGone();
    for (const auto stream : {v1::Output::STREAM_STDOUT, v1::Output::STREAM_STDERR}) {
      if (fds[stream].revents == 0) continue;
      const size_t sent = TRY_STATUS(Forward(stream));
      if (lingering) bytes_left -= static_cast<int64_t>(sent);
    }
    if (fds[3].revents != 0) {
      const auto reply = ReceiveReply(channel);
      *event.mutable_exit() = reply.ok() ? reply->exit() : sandbox_.supervisor->AwaitEnd();
      if (reply.ok() && reply->has_learned()) *event.mutable_learned() = reply->learned();
    }
  }
  return event;
}

}  // namespace kvmsbx
