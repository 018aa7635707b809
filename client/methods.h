// The methods of proto/api.proto, each with its request and response.
#pragma once

#include "proto/api.pb.h"

namespace kvmsbx::api {

template <typename Request, typename Response>
struct Method {
  const char* path;
};

#define KVMSBX_METHOD(Name, Response) \
  inline constexpr Method<v1::Name##Request, v1::Response> k##Name = {"/kvmsbx.v1.Kvmsbx/" #Name}

KVMSBX_METHOD(Run, ProcessEvent);
KVMSBX_METHOD(Exec, ProcessEvent);
KVMSBX_METHOD(Signal, Empty);
KVMSBX_METHOD(Resize, Empty);
KVMSBX_METHOD(CloseOutput, Empty);
KVMSBX_METHOD(Wait, ExitStatus);
KVMSBX_METHOD(List, ListResponse);
KVMSBX_METHOD(Inspect, Sandbox);
KVMSBX_METHOD(Logs, Output);
KVMSBX_METHOD(Remove, Empty);
KVMSBX_METHOD(Upload, Empty);
KVMSBX_METHOD(Download, FileChunk);
KVMSBX_METHOD(Events, Event);
KVMSBX_METHOD(PushPolicy, PushResult);
KVMSBX_METHOD(RollBackPolicy, PushResult);
KVMSBX_METHOD(GetPolicy, PolicyVersion);
KVMSBX_METHOD(ListPolicies, ListPoliciesResponse);
KVMSBX_METHOD(RemovePolicy, Empty);
KVMSBX_METHOD(SetPolicy, SetPolicyResponse);
KVMSBX_METHOD(Info, InfoResponse);

#undef KVMSBX_METHOD

}  // namespace kvmsbx::api
