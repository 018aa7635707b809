#include "client/copy.h"

namespace kvmsbx {
namespace {

std::string LastName(std::string path) {
  path.erase(path.find_last_not_of('/') + 1);
  path.erase(0, path.rfind('/') + 1);
  return path.empty() || path == ".." ? "." : path;
}

}  // namespace

absl::Status Upload(const Connection& daemon, const std::string& source, const std::string& sandbox,
                    const std::string& destination, const SkipListener& skipped) {
  const auto stream = daemon.Open(api::kUpload);
  v1::UploadRequest request;
  request.mutable_target()->set_sandbox(sandbox);
  request.mutable_target()->set_path(destination);
  request.mutable_target()->set_name(LastName(source));
  bool refused = false;
  const auto send = [&](v1::FileChunk& chunk) {
    request.mutable_chunk()->Swap(&chunk);
    refused = !stream->Write(request);
    request.mutable_chunk()->Swap(&chunk);
    request.clear_target();
    return refused ? absl::CancelledError() : absl::OkStatus();
  };
  const absl::Status read = ReadTree(source, send, skipped);
  if (!refused) {
    RETURN_IF_ERROR(read);
    request.Clear();
    request.set_last(true);
    stream->CloseWriting(&request);
  }
  for (v1::Empty response; stream->Read(response);) {
  }
  return stream->Finish();
}

absl::Status Download(const Connection& daemon, const std::string& sandbox,
                      const std::string& source, const std::string& destination,
                      TreeWriter::Options options) {
  TreeWriter writer(destination, LastName(source), std::move(options));
  v1::DownloadRequest request;
  request.set_sandbox(sandbox);
  request.set_path(source);
  RETURN_IF_ERROR(daemon.ForEach(api::kDownload, request,
                                 [&](const v1::FileChunk& chunk) { return writer.Write(chunk); }));
  return writer.Finish();
}

}  // namespace kvmsbx
