#include "daemon/server/health.h"

#include <poll.h>

#include "proto/health.pb.h"

namespace kvmsbx {
namespace {

using Response = grpc::health::v1::HealthCheckResponse;

Response Answer(ServerCall& call, int stopping_fd) {
  grpc::health::v1::HealthCheckRequest request;
  Response response;
  pollfd stopping{stopping_fd, POLLIN};
  if (call.Read(request) &&
      (request.service().empty() || request.service() == "kvmsbx.v1.Kvmsbx")) {
    response.set_status(poll(&stopping, 1, 0) > 0 ? Response::NOT_SERVING : Response::SERVING);
  } else {
    response.set_status(Response::SERVICE_UNKNOWN);
  }
  return response;
}

}  // namespace

absl::Status Health::Check(ServerCall& call) const {
  const Response response = Answer(call, stopping_.get());
  if (response.status() == Response::SERVICE_UNKNOWN) return absl::NotFoundError("unknown service");
  call.Write(response);
  return absl::OkStatus();
}

absl::Status Health::Watch(ServerCall& call) const {
  Response response = Answer(call, stopping_.get());
  call.Write(response);
  pollfd fds[] = {{call.done_fd(), POLLIN}, {stopping_.get(), POLLIN}};
  TEMP_FAILURE_RETRY(poll(fds, std::size(fds), -1));
  if (response.status() == Response::SERVING) {
    response.set_status(Response::NOT_SERVING);
    call.Write(response);
  }
  return absl::UnavailableError("the daemon is shutting down");
}

}  // namespace kvmsbx
