// Copies files and directories into and out of a sandbox. As with `cp -r`, a destination that is a
// directory gets the source inside it, and a source that ends in "/." stands for its contents.
#pragma once

#include "client/connection.h"
#include "client/tree_writer.h"

namespace kvmsbx {

absl::Status Upload(const Connection& daemon, const std::string& source, const std::string& sandbox,
                    const std::string& destination, const SkipListener& skipped);

absl::Status Download(const Connection& daemon, const std::string& sandbox,
                      const std::string& source, const std::string& destination,
                      TreeWriter::Options options);

}  // namespace kvmsbx
