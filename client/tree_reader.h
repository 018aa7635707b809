// Turns a file tree of the caller's into FileChunks.
#pragma once

#include <functional>
#include <string>

#include "base/status.h"
#include "proto/process.pb.h"

namespace kvmsbx {

// Is told of each file that a copy leaves out, and why.
using SkipListener = std::function<void(const std::string& path, const char* reason)>;

// May take the chunk's contents. Its error ends the reading.
using ChunkSink = std::function<absl::Status(v1::FileChunk&)>;

// `path` itself is followed if it is a symbolic link, and read as a file if it is a pipe. Links
// beneath it are passed on as links, and special files are left out.
absl::Status ReadTree(const std::string& path, const ChunkSink& sink, const SkipListener& skipped);

}  // namespace kvmsbx
