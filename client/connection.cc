// The only part of the client that sees gRPC. On the wire every kind of method is a stream each
// way, so one class makes every call.
#include "client/connection.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/sync_stream.h>

#include "client/private_daemon.h"
#include "proto/channel.h"
#include "proto/rendezvous.h"

namespace kvmsbx {
namespace {

using google::protobuf::MessageLite;

class GrpcStream : public Stream {
 public:
  GrpcStream(grpc::Channel& channel, const char* path) {
    context_.set_initial_metadata_corked(true);  // It leaves with the first message.
    stream_.reset(grpc::internal::ClientReaderWriterFactory<MessageLite, MessageLite>::Create(
        &channel, {path, grpc::internal::RpcMethod::BIDI_STREAMING}, &context_));
  }

  bool Write(const MessageLite& message) override { return stream_->Write(message); }
  bool Read(MessageLite& message) override { return stream_->Read(&message); }
  void Cancel() override { context_.TryCancel(); }

  void CloseWriting(const MessageLite* message) override {
    if (message != nullptr) {
      stream_->WriteLast(*message, {});
    } else {
      stream_->WritesDone();
    }
  }

  absl::Status Finish() override {
    const grpc::Status status = stream_->Finish();
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    if (status.error_code() != grpc::UNAVAILABLE) return {code, status.error_message()};
    return {code, absl::StrCat("the daemon is unavailable: ", status.error_message())};
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<MessageLite, MessageLite>> stream_;
};

grpc::ChannelArguments Arguments() {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kChannelArguments) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  return arguments;
}

}  // namespace

Connection Connection::OverSocket(int socket) {
  const int own = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  fcntl(own, F_SETFL, O_NONBLOCK);
  grpc::ChannelArguments arguments = Arguments();
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  return {grpc::CreateCustomInsecureChannelFromFd("kvmsbxd", own, arguments), true};
}

absl::StatusOr<Connection> Connection::To(const std::string& address,
                                          const std::string& tls_directory) {
  if (const auto path = UnixSocketPath(address)) {
    const auto socket = Channel::Connect(*path);
    if (socket.ok()) return OverSocket(socket->fd());
    return absl::UnavailableError(absl::StrCat("no daemon answers at ", socket.status().message()));
  }
  if (address.find(':') == std::string::npos) {
    return absl::InvalidArgumentError("'" + address + "' is neither unix:PATH nor HOST:PORT");
  }
  if (tls_directory.empty()) {
    return absl::InvalidArgumentError(
        address + " needs a client certificate: give --tls DIR or set KVMSBX_TLS");
  }
  const TlsFiles tls = TRY_STATUS(TlsFiles::Read(tls_directory));
  const auto credentials = grpc::SslCredentials({tls.authority, tls.key, tls.certificate});
  return Connection(grpc::CreateCustomChannel("dns:///" + address, credentials, Arguments()),
                    false);
}

absl::StatusOr<Connection> Connection::ToOwnDaemon() {
  return OverSocket(TRY_STATUS(ReachOwnDaemon()).fd());
}

std::unique_ptr<Stream> Connection::OpenPath(const char* path) const {
  return std::make_unique<GrpcStream>(*channel_, path);
}

absl::Status Connection::Exchange(const char* path, const MessageLite& request,
                                  MessageLite& response,
                                  absl::FunctionRef<absl::Status()> received) const {
  GrpcStream stream(*channel_, path);
  stream.CloseWriting(&request);
  while (stream.Read(response)) RETURN_IF_ERROR(received());
  return stream.Finish();
}

}  // namespace kvmsbx
