// On the wire every kind of method is a stream each way, so one class serves them all. It uses the
// asynchronous API because only that tells, without polling, when a client has gone.
#include "daemon/server/transport.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <absl/synchronization/notification.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/support/async_stream.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <deque>
#include <thread>

#include "daemon/server/health.h"
#include "proto/api.pb.h"
#include "proto/health.pb.h"

namespace kvmsbx {
namespace {

using google::protobuf::MessageLite;
using Stream = grpc::ServerAsyncReaderWriter<MessageLite, MessageLite>;
using Tag = std::function<void(bool ok)>;

constexpr int kMaxCalls = 8192;
// A status travels in a header, which other gRPC clients cap at 8 KiB after escaping.
constexpr size_t kMaxStatusBytes = 2500;

struct Service : grpc::Service {
  // Serves the service that is declared in the same file as `message`.
  Service(const google::protobuf::Descriptor& message, Transport::Handlers by_name) {
    const google::protobuf::ServiceDescriptor& service = *message.file()->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      const std::string& name = service.method(i)->name();
      handlers.push_back(std::move(by_name.at(name)));
      paths.push_back(absl::StrCat("/", service.full_name(), "/", name));
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodAsync(i);
    }
  }

  using grpc::Service::RequestAsyncBidiStreaming;

  std::vector<Transport::Handlers::mapped_type> handlers;
  std::deque<std::string> paths;
};

class GrpcTransport : public Transport {
 public:
  explicit GrpcTransport(Handlers handlers) : api_(*v1::Empty::descriptor(), std::move(handlers)) {}

  absl::Status Start(const std::vector<std::string>& tcp_addresses, const TlsFiles& tls);

  void Adopt(UniqueFd connection) override {
    ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
    {
      const absl::MutexLock lock(&mutex_);
      uids_[connection.get()] = peer.uid;
      ++activity_;
    }
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }

  std::optional<uint64_t> Activity() override {
    const absl::MutexLock lock(&mutex_);
    return calls_ == 0 ? std::optional(activity_) : std::nullopt;
  }

  void Stop() override {
    health_.StopServing();
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

 private:
  class Call;

  Service api_;
  Health health_;
  Service health_service_{*grpc::health::v1::HealthCheckRequest::descriptor(),
                          {{"Check", std::bind_front(&Health::Check, &health_)},
                           {"Watch", std::bind_front(&Health::Watch, &health_)}}};
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  absl::Mutex mutex_;
  std::map<int, uid_t> uids_ ABSL_GUARDED_BY(mutex_);  // By the connection's descriptor.
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t activity_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Waits for the next call of one method, serves it, and deletes itself.
class GrpcTransport::Call : public ServerCall {
 public:
  Call(GrpcTransport& transport, Service& service, int method)
      : transport_(transport), service_(service), method_(method) {
    context_.AsyncNotifyWhenDone(&on_done_);
    auto* queue = transport.queue_.get();
    service.RequestAsyncBidiStreaming(method, &context_, &stream_, queue, queue, &on_arrival_);
  }

  bool Read(MessageLite& message) override {
    return Await([&](Tag* tag) { stream_.Read(&message, tag); });
  }

  bool Write(const MessageLite& message) override {
    return Await([&](Tag* tag) { stream_.Write(message, tag); });
  }

  void Finish(const absl::Status& status) override {
    if (std::exchange(finished_, true)) return;
    const grpc::Status converted(static_cast<grpc::StatusCode>(status.code()),
                                 std::string(status.message().substr(0, kMaxStatusBytes)));
    Await([&](Tag* tag) { stream_.Finish(converted, tag); });
  }

  int done_fd() const override { return done_fd_.get(); }

  Peer peer() const override {
    Peer peer{.address = context_.peer()};
    absl::string_view address = peer.address;
    if (int fd; absl::ConsumePrefix(&address, "fd:") && absl::SimpleAtoi(address, &fd)) {
      const absl::MutexLock lock(&transport_.mutex_);
      return {.uid = transport_.uids_.at(fd)};
    }
    if (const auto identity = context_.auth_context()) {
      const auto names = identity->FindPropertyValues("x509_common_name");
      if (names.size() == 1) peer.certificate_name.assign(names[0].data(), names[0].size());
    }
    return peer;
  }

 private:
  template <typename Operation>
  static bool Await(Operation start) {
    absl::Notification complete;
    bool succeeded = false;
    Tag tag = [&](bool ok) {
      succeeded = ok;
      complete.Notify();
    };
    start(&tag);
    complete.WaitForNotification();
    return succeeded;
  }

  // Runs on the queue's thread, so it must not wait.
  void Arrive() {
    new Call(transport_, service_, method_);
    bool room;
    {
      const absl::MutexLock lock(&transport_.mutex_);
      room = ++transport_.calls_ <= kMaxCalls;
      ++transport_.activity_;
    }
    done_fd_.Reset(eventfd(done_ ? 1 : 0, EFD_CLOEXEC));
    pthread_t thread;
    if (room && done_fd_.valid() && pthread_create(&thread, nullptr, &Serve, this) == 0) {
      pthread_detach(thread);
    } else {
      stream_.Finish({grpc::RESOURCE_EXHAUSTED, "the daemon has too many calls"}, &on_refused_);
    }
  }

  static void* Serve(void* self) {
    auto& call = *static_cast<Call*>(self);
    call.Finish(call.service_.handlers[call.method_](call));
    call.Release();
    return nullptr;
  }

  void Release() {
    if (--owners_ > 0) return;
    {
      const absl::MutexLock lock(&transport_.mutex_);
      --transport_.calls_;
    }
    delete this;
  }

  GrpcTransport& transport_;
  Service& service_;
  const int method_;
  grpc::ServerContext context_;
  Stream stream_{&context_};
  UniqueFd done_fd_;
  bool done_ = false;
  bool finished_ = false;
  std::atomic<int> owners_ = 2;  // The handler and `on_done_`.
  Tag on_arrival_ = [this](bool ok) {
    if (ok) Arrive();
  };
  Tag on_done_ = [this](bool) {
    done_ = true;
    eventfd_write(done_fd_.get(), 1);
    Release();
  };
  Tag on_refused_ = [this](bool) { Release(); };
};

absl::Status GrpcTransport::Start(const std::vector<std::string>& tcp_addresses,
                                  const TlsFiles& tls) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  for (const auto& [name, value] : kChannelArguments) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  for (const std::string& address : tcp_addresses) {
    builder.AddListeningPort(address, grpc::SslServerCredentials(options));
  }
  builder.RegisterService(&api_).RegisterService(&health_service_);
  queue_ = builder.AddCompletionQueue();
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::UnavailableError(
        "cannot listen on TCP: the address is wrong or in use, or the key does not fit");
  }
  for (Service* service : {&api_, &health_service_}) {
    for (int i = 0; i < std::ssize(service->handlers); ++i) new Call(*this, *service, i);
  }
  std::thread([this] {
    void* tag;
    // A copy is called, because a tag may delete its owner or let it return.
    for (bool ok; queue_->Next(&tag, &ok);) Tag (*static_cast<Tag*>(tag))(ok);
  }).detach();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> Transport::Start(
    Handlers handlers, const std::vector<std::string>& tcp_addresses, const TlsFiles& tls) {
  auto transport = std::make_unique<GrpcTransport>(std::move(handlers));
  RETURN_IF_ERROR(transport->Start(tcp_addresses, tls));
  return transport;
}

}  // namespace kvmsbx
