#include "policy/file_rules.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <climits>

#include "base/status.h"
#include "policy/mistake.h"
#include "proto/policy.pb.h"

namespace kvmsbx {
namespace {

absl::StatusOr<std::string> ParsePath(absl::string_view path) {
  if (path.empty()) return absl::InvalidArgumentError("the rule needs a path");
  if (path[0] != '/') return Mistake(path, "is not an absolute path; start it with /");
  if (path.size() >= PATH_MAX || absl::StrContains(path, '\0')) {
    return Mistake(path, "is too long or holds a NUL byte");
  }
  return CleanPath(path);
}

absl::StatusOr<std::string> ParseSource(absl::string_view path) {
  std::string source = TRY_STATUS(ParsePath(path));
  if (IsWithin(source, "/proc")) return Mistake(path, "is the host's /proc, which is never shown");
  return source;
}

absl::StatusOr<FileAccess> ParseAccess(v1::FileRule::Access access) {
  switch (access) {
    case v1::FileRule::ACCESS_UNSPECIFIED:
    case v1::FileRule::ACCESS_READ:
      return FileAccess::kRead;
    case v1::FileRule::ACCESS_WRITE:
      return FileAccess::kWrite;
    case v1::FileRule::ACCESS_NONE:
      return FileAccess::kNone;
    case v1::FileRule::ACCESS_OVERLAY:
      return FileAccess::kOverlay;
    case v1::FileRule::ACCESS_SCRATCH:
      return FileAccess::kScratch;
    default:
      return absl::InvalidArgumentError("unknown access");
  }
}

std::optional<FileRule> ParseRule(const v1::FileRule& given, const std::string& field,
                                  Mistakes& mistakes) {
  const auto path = ParsePath(given.path());
  const auto access = ParseAccess(given.access());
  if (!mistakes.Check(field + ".path", path.status()) ||
      !mistakes.Check(field + ".access", access.status())) {
    return std::nullopt;
  }
  FileRule rule{*path, *access};
  const bool empty = rule.access == FileAccess::kNone || rule.access == FileAccess::kScratch;
  if (given.has_content()) {
    if (empty) mistakes.Add(field + ".content", "content does not go with none or scratch");
    if (rule.path == "/") mistakes.Add(field + ".path", "/ cannot be a file");
    rule.content = given.content();
  }
  if (empty || rule.content) {
    if (!given.source().empty()) {
      mistakes.Add(field + ".source", "source does not go with content, none or scratch");
    }
    return rule;
  }
  const bool own = given.source().empty();
  const auto source = ParseSource(own ? given.path() : given.source());
  if (mistakes.Check(field + (own ? ".path" : ".source"), source.status())) rule.source = *source;
  return rule;
}

}  // namespace

std::string CleanPath(absl::string_view path) {
  std::vector<absl::string_view> names;
  for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (name == ".." && !names.empty()) names.pop_back();
    if (name != ".." && name != ".") names.push_back(name);
  }
  return "/" + absl::StrJoin(names, "/");
}

std::string AbsolutePath(absl::string_view path, absl::string_view directory) {
  return CleanPath(absl::StrCat(absl::StartsWith(path, "/") ? "" : directory, "/", path));
}

bool IsWithin(absl::string_view path, absl::string_view directory) {
  return directory == "/" || (absl::StartsWith(path, directory) &&
                              (path.size() == directory.size() || path[directory.size()] == '/'));
}

absl::string_view ParentPath(absl::string_view path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

std::string Rebase(absl::string_view path, absl::string_view from, absl::string_view to) {
  return CleanPath(absl::StrCat(to, "/", path.substr(from.size())));
}

FileRules::FileRules(const v1::Policy& policy, Mistakes& mistakes) {
  for (int i = 0; i < policy.filesystem_size(); ++i) {
    const std::string field = absl::StrCat("filesystem[", i, "]");
    if (const auto rule = ParseRule(policy.filesystem(i), field, mistakes)) {
      rules_.insert_or_assign(rule->path, *rule);
    }
  }
}

const FileRule* FileRules::Match(const Map& rules, absl::string_view path) {
  for (;; path = ParentPath(path)) {
    if (const auto it = rules.find(path); it != rules.end()) return &it->second;
    if (path.size() <= 1) return nullptr;
  }
}

}  // namespace kvmsbx
