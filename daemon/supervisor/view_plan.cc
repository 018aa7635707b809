#include "daemon/supervisor/view_plan.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "policy/ceiling.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

constexpr int kMaxLinks = 40;

std::string HostLink(const std::string& path) {
  char buffer[PATH_MAX];
  const ssize_t size = readlink(path.c_str(), buffer, sizeof buffer);
  return {buffer, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

// `link_at` gives the text of a link, or the empty string. What does not exist stays as written.
std::string Resolve(absl::string_view path,
                    absl::FunctionRef<std::string(const std::string&)> link_at) {
  std::vector<std::string> pending;
  const auto push = [&](absl::string_view text) {
    const std::vector<std::string> names = absl::StrSplit(text, '/', absl::SkipEmpty());
    pending.insert(pending.end(), names.rbegin(), names.rend());
  };
  push(path);
  std::string resolved = "/";
  for (int links = 0; !pending.empty();) {
    const std::string next = AbsolutePath(pending.back(), resolved);
    pending.pop_back();
    const std::string link = links < kMaxLinks ? link_at(next) : "";
    if (link.empty()) {
      resolved = next;
      continue;
    }
    ++links;
    if (link[0] == '/') resolved = "/";
    push(link);
  }
  return resolved;
}

// The link that the view would have at `path` if no rule of the policy named that very path.
std::string LinkInView(const FileRules::Map& view, const std::string& path) {
  if (const auto it = view.find(path);
      it != view.end() && (it->second.is_default || !it->second.link.empty())) {
    return it->second.link;
  }
  const FileRule* above = FileRules::Match(view, ParentPath(path));
  if (above == nullptr || !above->FromHost()) return "";
  return HostLink(Rebase(path, above->path, above->source));
}

struct Source {
  std::string real;
  std::vector<std::string> links;
};

Source ResolveSource(const std::string& path) {
  Source source;
  source.real = Resolve(path, [&](const std::string& step) {
    std::string link = HostLink(step);
    if (!link.empty()) source.links.push_back(step);
    return link;
  });
  return source;
}

absl::Status CheckLinks(const FileRule& rule, const Source& source, const PathSet& written) {
  for (const std::string& link : source.links) {
    for (const std::string& directory : written) {
      if (!IsWithin(link, directory) || IsWithin(source.real, directory)) continue;
      return Mistake(rule.source,
                     absl::StrCat("leads out of ", Printable(directory),
                                  " by a link that the sandbox could have made; if you mean ",
                                  Printable(source.real), ", grant that"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<FileRules::Map> ResolveSources(FileRules::Map rules, const ViewHistory& history) {
  for (auto& [path, rule] : rules) {
    if (!rule.FromHost()) continue;
    if (const auto pin = history.pinned.find(rule.source); pin != history.pinned.end()) {
      rule.source = pin->second;
      // If it is gone or has become a link, that must not hold up an update.
      rule.optional = true;
      continue;
    }
    Source source = ResolveSource(rule.source);
    if (IsWithin(source.real, "/proc")) return Mistake(rule.source, "leads to the host's /proc");
    RETURN_IF_ERROR(CheckLinks(rule, source, history.written));
    rule.source = std::move(source.real);
  }
  return rules;
}

// A rule for a link's own path means the link's target, unless it puts something else there.
std::string PlaceOf(const FileRule& rule, const FileRules::Map& view) {
  std::string target = ResolveInView(view, rule.path);
  if (target == rule.path || rule.access == FileAccess::kNone ||
      (rule.FromHost() && rule.source == HostPathOf(view, target))) {
    return target;
  }
  return AbsolutePath(rule.path.substr(rule.path.rfind('/') + 1),
                      ResolveInView(view, ParentPath(rule.path)));
}

// Otherwise the guest could point such a link elsewhere, and with it the rule at the next update.
void FixLinks(const std::string& path, const FileRules::Map& linked, FileRules::Map& links) {
  Resolve(path, [&](const std::string& step) {
    std::string link = LinkInView(linked, step);
    const FileRule* above = FileRules::Match(linked, ParentPath(step));
    if (!link.empty() && above != nullptr && above->access == FileAccess::kWrite) {
      links[step] = {.path = step, .link = link};
    }
    return link;
  });
}

// Moves each rule to where its path leads.
FileRules::Map PlaceRules(const FileRules::Map& defaults, const FileRules::Map& rules) {
  // A directory's rule is placed before those beneath it, whose paths may pass through its links.
  FileRules::Map linked = defaults;
  FileRules::Map view;
  FileRules::Map links;
  for (auto [path, rule] : rules) {
    FixLinks(path, linked, links);
    rule.path = PlaceOf(rule, linked);
    if (rule.access != FileAccess::kNone) linked.insert_or_assign(rule.path, rule);
    // Of two spellings of one path, the one that hides it decides.
    const auto it = view.find(rule.path);
    if (it == view.end() || it->second.access != FileAccess::kNone) view[rule.path] = rule;
  }
  view.merge(links);
  return view;
}

void HideAliases(FileRules::Map& view) {
  PathSet hidden;
  for (const auto& [path, rule] : view) {
    if (rule.access != FileAccess::kNone) continue;
    const FileRule* above = FileRules::Match(view, ParentPath(path));
    hidden.insert(above != nullptr && above->FromHost() ? Rebase(path, above->path, above->source)
                                                        : RealPath(path));
  }
  std::vector<std::string> aliases;
  for (const auto& [path, rule] : view) {
    if (!rule.FromHost()) continue;
    const std::string prefix = rule.source == "/" ? "/" : rule.source + "/";
    for (auto it = hidden.lower_bound(prefix); it != hidden.end() && it->starts_with(prefix);
         ++it) {
      std::string alias = Rebase(*it, rule.source, path);
      if (FileRules::Match(view, alias) == &rule) aliases.push_back(std::move(alias));
    }
  }
  for (const std::string& alias : aliases) view.emplace(alias, FileRule{alias, FileAccess::kNone});
}

absl::Status HoldToCeiling(FileRules::Map& view, FileRules::Map ceiling) {
  HideAliases(ceiling);
  PathSet named;
  for (const auto& [path, rule] : ceiling) named.insert(rule.source);
  const FileRules top(std::move(ceiling));
  const FileRules all(view);
  for (const auto& [path, rule] : all.rules()) {
    RETURN_IF_ERROR(CheckFileCeiling(rule, rule.source, all, top));
    view[path].plain_only = !named.contains(rule.source);
  }
  return absl::OkStatus();
}

bool InsideHidden(const FileRules::Map& rules, absl::string_view path) {
  const FileRule* rule = FileRules::Match(rules, path);
  return rule != nullptr && rule->access == FileAccess::kNone;
}

}  // namespace

std::string RealPath(const std::string& path) { return Resolve(path, HostLink); }

std::string ObjectAt(const std::string& path, int directory) {
  struct stat status;
  if (fstatat(directory, path.c_str(), &status, AT_EMPTY_PATH) != 0) return "";
  return absl::StrCat(status.st_dev, ":", status.st_ino);
}

std::string ResolveInView(const FileRules::Map& view, absl::string_view path) {
  return Resolve(path, [&](const std::string& step) { return LinkInView(view, step); });
}

std::string HostPathOf(const FileRules::Map& view, absl::string_view path) {
  const FileRule* rule = FileRules::Match(view, path);
  return rule != nullptr && rule->FromHost() ? Rebase(path, rule->path, rule->source) : "";
}

void NoteWritten(const FileRules::Map& rules, ViewHistory& history) {
  for (const auto& [path, rule] : rules) {
    if (!rule.FromHost() || rule.access != FileAccess::kWrite) continue;
    const auto pin = history.pinned.find(rule.source);
    history.written.insert(pin != history.pinned.end() ? pin->second : RealPath(rule.source));
  }
}

absl::StatusOr<FileRules::Map> PlanView(const FileRules::Map& defaults, const FileRules::Map& rules,
                                        ViewHistory history, const FileRules* ceiling) {
  NoteWritten(rules, history);
  if (ceiling != nullptr) NoteWritten(ceiling->rules(), history);
  FileRules::Map view = PlaceRules(defaults, TRY_STATUS(ResolveSources(rules, history)));
  if (ceiling != nullptr) {
    const FileRules::Map top = TRY_STATUS(ResolveSources(ceiling->rules(), history));
    RETURN_IF_ERROR(HoldToCeiling(view, PlaceRules(defaults, top)));
  }
  // Hiding a directory takes the default entries in it along.
  FileRules::Map shown = defaults;
  std::erase_if(shown, [&](const auto& entry) { return InsideHidden(view, entry.first); });
  view.merge(shown);
  HideAliases(view);
  return view;
}

std::map<std::string, std::vector<std::string>> PlanMasks(const FileRules::Map& view) {
  std::map<std::string, std::vector<std::string>> masks;
  for (const auto& [path, rule] : view) {
    const FileRule* above = FileRules::Match(view, ParentPath(path));
    if (above == nullptr || above == &rule || !above->FromHost()) continue;
    const bool shows_the_same = rule.source == Rebase(path, above->path, above->source);
    const bool narrows = above->access == FileAccess::kWrite && rule.access != FileAccess::kWrite;
    if (!shows_the_same || narrows) masks[above->path].push_back(Rebase(path, above->path, "/"));
  }
  return masks;
}

}  // namespace kvmsbx
