// One function for each method of api.proto. A function that returns a message answers with it; one
// that returns a plain status writes its responses itself. Each is given the first request.
#pragma once

#include "daemon/server/daemon.h"
#include "daemon/server/transport.h"

namespace kvmsbx {

// The table of these functions, each behind its check of rights and its auditing.
Transport::Handlers Routes(Daemon& daemon);

namespace handlers {

template <typename Response>
using Answer = absl::StatusOr<Response>;

// process_handlers.cc
absl::Status Run(Daemon&, Context&, const v1::RunRequest&);
absl::Status Exec(Daemon&, Context&, const v1::ExecRequest&);
Answer<v1::Empty> Signal(Daemon&, Context&, const v1::SignalRequest&);
Answer<v1::Empty> Resize(Daemon&, Context&, const v1::ResizeRequest&);
Answer<v1::Empty> CloseOutput(Daemon&, Context&, const v1::CloseOutputRequest&);

// sandbox_handlers.cc
Answer<v1::ExitStatus> Wait(Daemon&, Context&, const v1::WaitRequest&);
Answer<v1::ListResponse> List(Daemon&, Context&, const v1::ListRequest&);
Answer<v1::Sandbox> Inspect(Daemon&, Context&, const v1::InspectRequest&);
absl::Status Logs(Daemon&, Context&, const v1::LogsRequest&);
Answer<v1::Empty> Remove(Daemon&, Context&, const v1::RemoveRequest&);
Answer<v1::Empty> Upload(Daemon&, Context&, const v1::UploadRequest&);
absl::Status Download(Daemon&, Context&, const v1::DownloadRequest&);
absl::Status Events(Daemon&, Context&, const v1::EventsRequest&);
Answer<v1::InfoResponse> Info(Daemon&, Context&, const v1::InfoRequest&);

// policy_handlers.cc
Answer<v1::PushResult> PushPolicy(Daemon&, Context&, const v1::PushPolicyRequest&);
Answer<v1::PushResult> RollBackPolicy(Daemon&, Context&, const v1::RollBackPolicyRequest&);
Answer<v1::PolicyVersion> GetPolicy(Daemon&, Context&, const v1::GetPolicyRequest&);
Answer<v1::ListPoliciesResponse> ListPolicies(Daemon&, Context&, const v1::ListPoliciesRequest&);
Answer<v1::Empty> RemovePolicy(Daemon&, Context&, const v1::RemovePolicyRequest&);
Answer<v1::SetPolicyResponse> SetPolicy(Daemon&, Context&, const v1::SetPolicyRequest&);

}  // namespace handlers
}  // namespace kvmsbx
