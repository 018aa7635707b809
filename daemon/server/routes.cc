#include "daemon/server/handlers.h"

namespace kvmsbx {
namespace {

// Which calls go to the audit log. A refusal always does.
enum class Audited { kRefusals, kWhenRemote, kAlways };

class Router {
 public:
  explicit Router(Daemon& daemon) : daemon_(daemon) {}

  template <typename Request, typename Returned>
  void Add(const char* method, Returned (*handler)(Daemon&, Context&, const Request&),
           Rights any_of, Audited audited = Audited::kRefusals) {
    Guard(method, any_of, audited, [handler](Daemon& daemon, Context& context) -> absl::Status {
      Request request;
      if (!context.call.Read(request)) {
        return absl::InvalidArgumentError("the request is missing or malformed");
      }
      if constexpr (std::is_same_v<Returned, absl::Status>) {
        return handler(daemon, context, request);
      } else {
        const auto response = TRY_STATUS(handler(daemon, context, request));
        context.Audit(absl::OkStatus());
        context.call.Write(response);
        return absl::OkStatus();
      }
    });
  }

  Transport::Handlers handlers;

 private:
  void Guard(const char* method, Rights any_of, Audited audited,
             std::function<absl::Status(Daemon&, Context&)> serve) {
    handlers[method] = [=, &daemon = daemon_](ServerCall& call) {
      const Peer peer = call.peer();
      Context context{call, daemon.access.Identify(peer), daemon.audit_log};
      context.record.set_caller(context.caller.name);
      context.record.set_address(peer.address);
      context.record.set_method(method);
      context.always_audit =
          audited == Audited::kAlways || (audited == Audited::kWhenRemote && !peer.uid);
      absl::Status status = context.caller.CheckRights(any_of);
      if (status.ok()) status = serve(daemon, context);
      context.Audit(status);
      return status;
    };
  }

  Daemon& daemon_;
};

}  // namespace

Transport::Handlers Routes(Daemon& daemon) {
  Router router(daemon);
  router.Add("Run", handlers::Run, kRun, Audited::kWhenRemote);
  router.Add("Exec", handlers::Exec, kRun, Audited::kWhenRemote);
  router.Add("Signal", handlers::Signal, kRun, Audited::kWhenRemote);
  router.Add("Resize", handlers::Resize, kRun);
  router.Add("CloseOutput", handlers::CloseOutput, kRun);
  router.Add("Wait", handlers::Wait, kObserve | kRun);
  router.Add("List", handlers::List, kAnyRight);
  router.Add("Inspect", handlers::Inspect, kAnyRight);
  router.Add("Logs", handlers::Logs, kObserve | kRun);
  router.Add("Remove", handlers::Remove, kRun, Audited::kWhenRemote);
  router.Add("Upload", handlers::Upload, kRun, Audited::kWhenRemote);
  router.Add("Download", handlers::Download, kRun, Audited::kWhenRemote);
  router.Add("Events", handlers::Events, kObserve);
  router.Add("PushPolicy", handlers::PushPolicy, kUpdate, Audited::kAlways);
  router.Add("RollBackPolicy", handlers::RollBackPolicy, kUpdate, Audited::kAlways);
  router.Add("GetPolicy", handlers::GetPolicy, kAnyRight);
  router.Add("ListPolicies", handlers::ListPolicies, kAnyRight);
  router.Add("RemovePolicy", handlers::RemovePolicy, kUpdate, Audited::kAlways);
  router.Add("SetPolicy", handlers::SetPolicy, kUpdate, Audited::kAlways);
  router.Add("Info", handlers::Info, kAnyRight);
  return std::move(router.handlers);
}

}  // namespace kvmsbx
