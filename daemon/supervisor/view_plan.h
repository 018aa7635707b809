// From a policy's file rules to the entries of a view. It reads links on the host and mounts
// nothing.
#pragma once

#include <fcntl.h>

#include <set>
#include <string>
#include <vector>

#include "base/status.h"
#include "policy/file_rules.h"

namespace kvmsbx {

using PathSet = std::set<std::string>;

// What earlier policies of a sandbox mean for the next.
struct ViewHistory {
  // Host directories that the sandbox, or whoever started it, has been able to write.
  PathSet written;
  // Sources that were resolved once and for all, by their spelling.
  std::map<std::string, std::string> pinned;
};

// `rules` laid over `defaults`, so that they hold for objects and not for spellings:
// - no path has a link of the view in it, and no source has a link of the host;
// - a link that a rule's path crosses in a writable grant becomes an entry, so it cannot be
// changed;
// - what a rule hides is also hidden wherever another rule shows a directory that holds it.
// Links in directories that `history`, `rules` or `ceiling` make writable may be a guest's work, so
// no source may leave by one.
absl::StatusOr<FileRules::Map> PlanView(const FileRules::Map& defaults, const FileRules::Map& rules,
                                        ViewHistory history, const FileRules* ceiling);

// Adds the host directories that `rules` make writable.
void NoteWritten(const FileRules::Map& rules, ViewHistory& history);

// For each entry's path, the paths beneath it whose host objects it must not give access to.
std::map<std::string, std::vector<std::string>> PlanMasks(const FileRules::Map& view);

// Where `path` leads on the host.
std::string RealPath(const std::string& path);

// Names the host object at `path`, or with the empty path that of `directory`. Empty if there is
// none.
std::string ObjectAt(const std::string& path, int directory = AT_FDCWD);

// Where `path` leads in `view`, with links followed as the guest would.
std::string ResolveInView(const FileRules::Map& view, absl::string_view path);

// The host object that `view` shows at the resolved `path`, or the empty string.
std::string HostPathOf(const FileRules::Map& view, absl::string_view path);

}  // namespace kvmsbx
