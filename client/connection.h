// A connection to kvmsbxd. proto/api.proto says what each method does.
//
//   Connection daemon = TRY_STATUS(Connection::ToOwnDaemon());
//   v1::ListResponse all = TRY_STATUS(daemon.Call(api::kList, {}));
//
// Calls block, and any number of threads may make them.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string>

#include "base/status.h"
#include "base/unique_fd.h"
#include "client/methods.h"

namespace grpc {
class Channel;
}

namespace kvmsbx {

// One call. One thread may read while another writes. Destroying it early cancels it.
class Stream {
 public:
  virtual ~Stream() = default;

  // False once the call can go no further; Finish then says why.
  virtual bool Write(const google::protobuf::MessageLite& message) = 0;
  virtual bool Read(google::protobuf::MessageLite& message) = 0;

  // No more will be written, after `message` if there is one.
  virtual void CloseWriting(const google::protobuf::MessageLite* message = nullptr) = 0;
  // Wakes a reader and a writer. Any thread may call it.
  virtual void Cancel() = 0;
  // Once Read has returned false.
  virtual absl::Status Finish() = 0;
};

class Connection {
 public:
  // `address` is unix:PATH or HOST:PORT. The latter needs a directory of TlsFiles.
  static absl::StatusOr<Connection> To(const std::string& address,
                                       const std::string& tls_directory = "");
  // To the user's own socket. If nothing answers there, a daemon is started that leaves when idle.
  static absl::StatusOr<Connection> ToOwnDaemon();

  // Whether the daemon is on this machine.
  bool local() const { return local_; }

  template <typename Request, typename Response>
  std::unique_ptr<Stream> Open(api::Method<Request, Response> method) const {
    return OpenPath(method.path);
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(api::Method<Request, Response> method,
                                const std::type_identity_t<Request>& request) const {
    Response response;
    RETURN_IF_ERROR(Exchange(method.path, request, response, [] { return absl::OkStatus(); }));
    return response;
  }

  // Passes each response to `receive`, whose error ends the call.
  template <typename Request, typename Response, typename Receiver>
  absl::Status ForEach(api::Method<Request, Response> method, const Request& request,
                       Receiver receive) const {
    Response response;
    return Exchange(method.path, request, response, [&] { return receive(response); });
  }

 private:
  Connection(std::shared_ptr<grpc::Channel> channel, bool local)
      : channel_(std::move(channel)), local_(local) {}
  static Connection OverSocket(int socket);

  std::unique_ptr<Stream> OpenPath(const char* path) const;
  absl::Status Exchange(const char* path, const google::protobuf::MessageLite& request,
                        google::protobuf::MessageLite& response,
                        absl::FunctionRef<absl::Status()> received) const;

  std::shared_ptr<grpc::Channel> channel_;
  bool local_;
};

}  // namespace kvmsbx
