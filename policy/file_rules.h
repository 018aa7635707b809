// What a policy says about files, by path alone. The supervisor turns it into mounts.
#pragma once

#include <absl/strings/string_view.h>

#include <map>
#include <optional>
#include <string>

namespace kvmsbx {

class Mistakes;
namespace v1 {
class Policy;
}

// Drops ".", ".." and repeated or final slashes from an absolute path, looking at no file.
std::string CleanPath(absl::string_view path);

// `path`, cleaned, with `directory` before it if it is relative.
std::string AbsolutePath(absl::string_view path, absl::string_view directory);

// These take clean paths. A path is within itself, and "/" is its own parent.
bool IsWithin(absl::string_view path, absl::string_view directory);
absl::string_view ParentPath(absl::string_view path);
// `path`, which is within `from`, at the same place within `to`.
std::string Rebase(absl::string_view path, absl::string_view from, absl::string_view to);

enum class FileAccess { kNone, kRead, kWrite, kOverlay, kScratch };

struct FileRule {
  bool FromHost() const { return !source.empty(); }

  std::string path;
  FileAccess access = FileAccess::kRead;
  // Empty unless the rule shows a host file.
  std::string source;
  std::optional<std::string> content;
  // A symbolic link. No policy can ask for one.
  std::string link;
  bool is_default = false;
  // Left out if it cannot be granted.
  bool optional = false;
  // The source may not be a socket, FIFO or device.
  bool plain_only = false;
  // If set, the rule is for this host object (ObjectAt) and no other that takes its name.
  std::string object;
};

class FileRules {
 public:
  // By path, so a directory comes before what lies in it.
  using Map = std::map<std::string, FileRule, std::less<>>;

  FileRules() = default;
  FileRules(const v1::Policy& policy, Mistakes& mistakes);
  explicit FileRules(Map rules) : rules_(std::move(rules)) {}

  // The rule with the longest path that the clean `path` is within, or null.
  const FileRule* Match(absl::string_view path) const { return Match(rules_, path); }
  static const FileRule* Match(const Map& rules, absl::string_view path);

  const Map& rules() const { return rules_; }

 private:
  Map rules_;
};

}  // namespace kvmsbx
