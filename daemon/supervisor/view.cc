#include "daemon/supervisor/view.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>

#include "policy/default_view.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

using internal::ViewEntry;

constexpr absl::string_view kSeparator("\0", 1);

bool IsWritable(const FileRule& rule) {
  return rule.access != FileAccess::kRead && rule.access != FileAccess::kNone;
}

bool IsPrivate(const FileRule& rule) {
  return IsWritable(rule) && (rule.access != FileAccess::kWrite || rule.content);
}

ViewEntry::Kind KindOf(const FileRule& rule) {
  if (rule.access == FileAccess::kNone) return ViewEntry::KIND_HIDDEN;
  if (!rule.link.empty()) return ViewEntry::KIND_SYMLINK;
  if (rule.FromHost()) return ViewEntry::KIND_HOST;
  return IsPrivate(rule) ? ViewEntry::KIND_SCRATCH : ViewEntry::KIND_CONTENT;
}

}  // namespace

absl::StatusOr<View::Change> View::Prepare(FileRules::Map entries) {
  Change change{std::move(entries)};
  auto masks = PlanMasks(change.entries);
  for (const auto& [path, rule] : change.entries) {
    ViewEntry entry;
    entry.set_path(path);
    entry.set_kind(KindOf(rule));
    entry.set_writable(IsWritable(rule));
    if (rule.FromHost() || IsPrivate(rule)) {
      const auto mount = MountFor(rule, std::move(masks[path]), change);
      // The system may have changed since the default view was listed.
      if (rule.is_default && absl::IsNotFound(mount.status())) continue;
      if (rule.optional && !mount.ok()) continue;
      if (!mount.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat("cannot grant ", Printable(rule.FromHost() ? rule.source : path), ": ",
                         Printable(mount.status().message())));
      }
      entry.set_mount((*mount)->id);
    } else {
      entry.set_text(rule.content.value_or(rule.link));
    }
    *change.configure.add_view() = std::move(entry);
  }
  return change;
}

absl::StatusOr<std::shared_ptr<const View::Mount>> View::MountFor(const FileRule& rule,
                                                                  std::vector<std::string> masks,
                                                                  Change& change) {
  std::string source = IsPrivate(rule) ? TRY_STATUS(PrivateSource(rule)) : rule.source;
  std::string key = absl::StrCat(rule.path, kSeparator, source, kSeparator,
                                 rule.object.empty() ? ObjectAt(source) : rule.object,
                                 IsWritable(rule) ? "w" : "r", rule.is_default ? "d" : "",
                                 rule.plain_only ? "p" : "");
  for (const std::string& mask : masks) {
    absl::StrAppend(&key, kSeparator, mask, kSeparator, ObjectAt(source + mask));
  }
  if (const auto it = mounts_.find(key); it != mounts_.end())
    return change.mounts[key] = it->second;

  if (rule.FromHost() && !rule.is_default) {
    if (!change.proc_mounts) change.proc_mounts = TRY_STATUS(ProcMounts());
    for (const std::string& proc : *change.proc_mounts) {
      if (IsWithin(proc, source)) masks.push_back(Rebase(proc, source, "/"));
    }
  }
  // Only the system's own links can be in a default path.
  if (rule.is_default && rule.FromHost()) source = RealPath(source);
  const Mounter::Options options{.writable = IsWritable(rule),
                                 .as_owner = !rule.is_default && !IsPrivate(rule),
                                 .masks = std::move(masks)};
  const UniqueFd top = TRY_STATUS(OpenWithoutLinks(source));
  if (!rule.object.empty() && rule.object != ObjectAt("", top.get())) {
    return absl::NotFoundError("it has been replaced");
  }
  if (struct stat status;
      rule.plain_only &&
      (fstat(top.get(), &status) != 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))) {
    return absl::PermissionDeniedError("the ceiling does not name this socket, FIFO or device");
  }
  const auto mount =
      std::make_shared<const Mount>(Mount{++last_id_, TRY_STATUS(mounter_.Grant(top, options))});
  change.configure.add_new_mounts(mount->id);
  change.fds.push_back(mount->tree.get());
  return change.mounts[key] = mount;
}

absl::StatusOr<std::string> View::PrivateSource(const FileRule& rule) {
  std::string& source = private_sources_[absl::StrCat(rule.path, kSeparator, rule.source,
                                                      rule.content ? "=" + *rule.content : "")];
  if (!source.empty()) return source;
  if (rule.content) return source = TRY_STATUS(mounter_.NewFile(*rule.content));
  if (rule.FromHost()) {
    return source = TRY_STATUS(mounter_.NewOverlay(TRY_STATUS(OpenWithoutLinks(rule.source))));
  }
  return source = TRY_STATUS(mounter_.NewDirectory(rule.path == kHome ? 0755 : 01777));
}

void View::Commit(Change change) {
  mounts_ = std::move(change.mounts);
  NoteWritten(change.entries, history_);
}

}  // namespace kvmsbx
