#include "daemon/linux/fs/lookup.h"

#include <linux/openat2.h>

#include <climits>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/node.h"
#include "daemon/linux/fs/view.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

constexpr int kMaxLinks = 40;
constexpr size_t kNone = std::string_view::npos;

Location HostLocation(const Location& directory, UniqueFd fd) {
  return {.mount = directory.mount, .fd = std::make_shared<UniqueFd>(std::move(fd))};
}

Result<mode_t> TypeOf(Task& task, const Location& location) {
  if (location.node) return location.node->Type();
  if (location.junction && location.junction->decides()) return location.mount->root_type;
  return TRY(Inspect(task, location)).type();
}

Result<Location> Locate(Task& task, const Junction& junction, const Location& inside) {
  if (junction.decides()) return Enter(junction, inside);
  const std::string_view path = junction.path();
  return LookupChild(task, TRY(Locate(task, *junction.parent, inside)),
                     path.substr(path.rfind('/') + 1));
}

Result<Location> HostParent(Task& task, const Location& directory) {
  Location parent =
      HostLocation(directory, TRY(HostFd(openat(directory.fd->get(), "..", O_PATH | O_CLOEXEC))));
  const Junction& top = *directory.mount->junction;
  if (FileId::Of(TRY(Inspect(task, parent)).status) == top.mount.root_id) {
    return Enter(top, directory);
  }
  if (top.children.empty()) return parent;
  const Result<std::string> path = PathOf(parent);
  if (path.Is(ENAMETOOLONG)) return parent;  // Deeper than any rule.
  const Junction* junction = FindJunction(top, TRY(path));
  if (junction) return Locate(task, *junction, directory);
  return parent;
}

Result<Location> VirtualParent(Task& task, const Location& directory) {
  Location parent = Enter(*directory.mount->junction, directory);
  std::string_view rest = directory.path;
  rest.remove_prefix(parent.path.size());
  for (std::string_view name = TakeComponent(rest); !rest.empty(); name = TakeComponent(rest)) {
    parent = TRY(LookupChild(task, parent, name));
  }
  return parent;
}

Result<bool> IsSamePlace(Task& task, const Location& a, const Location& b) {
  if (a.junction || b.junction) return a.junction == b.junction;
  if (a.mount != b.mount) return false;
  if (a.node) return a.path == b.path;
  return FileId::Of(TRY(Inspect(task, a)).status) == FileId::Of(TRY(Inspect(task, b)).status);
}

// Where the first ".." component of `path` starts, or kNone.
size_t FindDotDot(std::string_view path) {
  for (size_t at = path.find(".."); at != kNone; at = path.find("..", at + 1)) {
    if ((at == 0 || path[at - 1] == '/') && (at + 2 == path.size() || path[at + 2] == '/'))
      return at;
  }
  return kNone;
}

class Walker {
 public:
  Walker(Task& task, const Path& path)
      : task_(task),
        path_(path),
        credentials_(path.credentials ? *path.credentials : task.credentials()),
        careful_(!OwnershipOf(task).HostChecksSearch(credentials_)),
        rest_(path.text) {}

  Result<std::optional<Location>> Run(HostStep step) {
    TRY(Start());
    while (!rest_.empty()) {
      if (at_.file) return Errno{ENOTDIR};
      const Mount* before = at_.mount.get();
      const bool leaves_rules = SkipRules();
      if (at_.fd && leaves_rules) {
        TRY(CheckCrossing(before));
        if (TRY(RunOnHost(step))) return std::optional<Location>();
      } else if (!rest_.empty()) {
        TRY(Step());
      }
      TRY(CheckCrossing(before));
    }
    if (wants_directory_ && TRY(TypeOf(task_, at_)) != S_IFDIR) return Errno{ENOTDIR};
    Observe(task_, Vfs::Use::kLookup, at_);
    return std::optional(std::move(at_));
  }

 private:
  bool Resolves(uint64_t flags) const { return (path_.resolve & flags) != 0; }

  Result<> Start() {
    if (rest_.empty() && !path_.allow_empty) return Errno{ENOENT};
    if (!rest_.starts_with('/') || Resolves(RESOLVE_IN_ROOT)) {
      at_ = path_.start ? *path_.start : TRY(FileAt(task_, path_.dirfd))->location();
      if (Resolves(RESOLVE_IN_ROOT | RESOLVE_BENEATH)) scope_ = at_;
    }
    return Begin();
  }

  Result<Location> Root() const {
    if (scope_) return *scope_;
    const std::shared_ptr<File> root = task_.fs().root();
    if (root->revoked()) return Errno{EACCES};
    return root->location();
  }

  // Takes up `rest_` as a new path.
  Result<> Begin() {
    wants_directory_ = rest_.ends_with('/');
    if (!rest_.starts_with('/')) return {};
    if (Resolves(RESOLVE_BENEATH)) return Errno{EXDEV};
    at_ = TRY(Root());
    while (rest_.starts_with('/')) rest_.remove_prefix(1);
    return {};
  }

  Result<> Rewrite(std::string text) {
    rewritten_ = std::move(text);
    rest_ = rewritten_;
    return Begin();
  }

  Result<> CheckCrossing(const Mount* before) const {
    if (!Resolves(RESOLVE_NO_XDEV) || at_.mount.get() == before) return {};
    if (at_.mount && at_.mount->is_hidden() && before->is_hidden()) return {};
    return Errno{EXDEV};
  }

  // Moves to the deepest mount that the next components name. Says whether the rest, up to its
  // first "..", then ends at a place with no rule at or beneath it, and passes through no mount.
  bool SkipRules() {
    const Junction* junction = at_.junction;
    const Junction* deepest = nullptr;
    bool leaves = false;
    for (std::string_view rest = rest_; !rest.empty();) {
      const std::string_view name = TakeComponent(rest);
      if (name == ".") continue;
      if (name == "..") break;
      junction = junction ? junction->Child(name) : nullptr;
      leaves = junction == nullptr;
      if (leaves) break;
      if (!junction->decides()) continue;
      if (careful_ || !junction->shows || junction->mount.root_type == S_IFLNK) break;
      deepest = junction;
      rest_ = rest;
    }
    if (deepest) at_ = Enter(*deepest, at_);
    return leaves;
  }

  // Resolves one component.
  Result<> Step() {
    const std::string_view whole = rest_;
    const std::string_view name = TakeComponent(rest_);
    if (name.size() > NAME_MAX) return Errno{ENAMETOOLONG};
    if (at_.fd && name == "." && !rest_.empty()) return {};  // The next step checks as much.
    TRY(CheckSearch(at_));
    if (name == ".") return {};
    if (name == "..") return Ascend();

    Result<Location> child = LookupChild(task_, at_, name);
    if (child.Is(ENOENT)) {
      const Junction* junction = at_.junction ? at_.junction->Child(name) : nullptr;
      if (at_.mount->is_hidden() || (junction && junction->decides())) ReportHidden(whole);
    }
    if (!child.ok()) return child.error();
    const bool follows = path_.follow || wants_directory_ || !rest_.empty();
    if (!follows || TRY(TypeOf(task_, *child)) != S_IFLNK) {
      at_ = *std::move(child);
      return {};
    }

    TRY(CountLink());
    if (const auto file = child->node ? TRY(child->node->LinkedFile(task_)) : nullptr) {
      if (Resolves(RESOLVE_NO_MAGICLINKS)) return Errno{ELOOP};
      if (scope_) return Errno{EXDEV};
      if (file->revoked()) return Errno{EACCES};
      at_ = file->location();
      return {};
    }
    Observe(task_, Vfs::Use::kLookup, *child);
    return Substitute("", TRY(LinkText(task_, *child)), whole.substr(name.size()));
  }

  void ReportHidden(std::string_view rest) {
    if (!path_.creating) ReportDenial(task_, "read", at_, rest);
  }

  Result<> CheckSearch(const Location& directory) {
    if (directory.mount->is_hidden()) return {};
    const Inode inode = TRY(Inspect(task_, directory));
    if (inode.type() != S_IFDIR) return Errno{ENOTDIR};
    if (!Permits(task_, credentials_, inode, X_OK)) return Errno{EACCES};
    MakeHostAllow(task_, directory, inode, X_OK);
    return {};
  }

  Result<> Ascend() {
    if (TRY(IsSamePlace(task_, at_, TRY(Root())))) {
      return Resolves(RESOLVE_BENEATH) ? Errno{EXDEV} : Result<>();
    }
    if (at_.junction) {
      if (at_.junction->parent) at_ = TRY(Locate(task_, *at_.junction->parent, at_));
    } else {
      at_ = TRY(at_.node ? VirtualParent(task_, at_) : HostParent(task_, at_));
    }
    return {};
  }

  Result<> CountLink() {
    if (++links_ > kMaxLinks || Resolves(RESOLVE_NO_SYMLINKS)) return Errno{ELOOP};
    return {};
  }

  // Goes on with a link's text in place of its name.
  Result<> Substitute(std::string_view before, std::string text, std::string_view after) {
    if (text.empty()) return Errno{ENOENT};
    if (!text.starts_with('/')) text.insert(0, before);
    return Rewrite(text.append(after));
  }

  // Hands the rest, up to its first "..", to the host. True if that finished the lookup.
  Result<bool> RunOnHost(HostStep step) {
    const size_t dots = FindDotDot(rest_);
    Result<> result = careful_ ? CheckEachDirectory(dots) : Result<>();
    if (result.ok()) result = dots == kNone ? step(at_, rest_.data()) : CancelDotDots(dots);
    if (result.ok()) {
      if (dots == kNone) Observe(task_, Vfs::Use::kLookup, at_, rest_);
      return dots == kNone;
    }
    if (result.Is(ELOOP)) {
      TRY(ExpandHostLink(dots));
    } else if (result.Is(EACCES) && !careful_) {
      careful_ = true;  // The guest may have rights that the host has yet to be told of.
    } else {
      // A scratch directory such as /tmp hides the host's.
      if (result.Is(ENOENT) && at_.junction && at_.mount->scratch) ReportHidden(rest_);
      return result.error();
    }
    return false;
  }

  Result<> CheckEachDirectory(size_t dots) {
    TRY(CheckSearch(at_));
    std::string_view rest = rest_.substr(0, dots);
    while (true) {
      const std::string_view name = TakeComponent(rest);
      if (name.empty() || (rest.empty() && dots == kNone)) return {};
      const std::string prefix(rest_.data(), name.data() + name.size());
      const Inode inode = TRY(InspectHost(task_, at_.fd->get(), prefix.c_str()));
      if (inode.type() == S_IFLNK) return Errno{ELOOP};
      if (inode.type() != S_IFDIR) return Errno{ENOTDIR};
      if (!Permits(task_, credentials_, inode, X_OK)) return Errno{EACCES};
      if (!HostWouldRefuse(inode, X_OK)) continue;
      TRY(CheckSearch(HostLocation(at_, TRY(OpenBeneath(at_.fd->get(), prefix.c_str(), O_PATH)))));
    }
  }

  // Once the host has found no link before them, "a/b/../.." can be struck out.
  Result<> CancelDotDots(size_t dots) {
    std::string before(rest_.substr(0, dots));
    TRY(InspectHost(task_, at_.fd->get(), (before + ".").c_str()));
    Observe(task_, Vfs::Use::kLookup, at_, before);
    before = JoinPath("/", before);
    std::string_view after = rest_.substr(dots);
    while (!before.empty() && FindDotDot(after) == 0) {
      TakeComponent(after);
      before.resize(before.rfind('/'));
    }
    return Rewrite("." + before + "/" + std::string(after));
  }

  // Replaces the first link before `dots`. If there is none now, the lookup is simply tried again.
  Result<> ExpandHostLink(size_t dots) {
    TRY(CountLink());
    std::string_view run = rest_.substr(0, dots);
    while (run.ends_with('/')) run.remove_suffix(1);
    // Most links are last.
    if (std::optional<Result<>> done = TryExpand(run.size())) return *done;
    for (size_t end = run.find('/'); end != kNone; end = run.find('/', end + 1)) {
      if (std::optional<Result<>> done = TryExpand(end)) return *done;
    }
    return {};
  }

  std::optional<Result<>> TryExpand(size_t end) {
    const std::string link(rest_.substr(0, end));
    Result<std::string> text = ReadHostLink(at_.fd->get(), link.c_str());
    if (!text.ok()) return std::nullopt;
    Observe(task_, Vfs::Use::kLookup, at_, link);
    return Substitute(rest_.substr(0, link.rfind('/') + 1), *std::move(text), rest_.substr(end));
  }

  Task& task_;
  const Path& path_;
  const Credentials& credentials_;
  bool careful_;  // Each directory's permissions are checked here.
  std::string rewritten_;
  std::string_view rest_;  // The end of `path_.text` or `rewritten_`, and so followed by a NUL.
  bool wants_directory_ = false;
  Location at_;
  std::optional<Location> scope_;  // For RESOLVE_BENEATH and RESOLVE_IN_ROOT.
  int links_ = 0;
};

}  // namespace

Result<Path> ReadPath(Task& task, int dirfd, GuestPtr<char> text, int at_flags) {
  return Path{.text = TRY(task.memory().ReadString(text, PATH_MAX)),
              .dirfd = dirfd,
              .follow = (at_flags & AT_SYMLINK_NOFOLLOW) == 0,
              .allow_empty = (at_flags & AT_EMPTY_PATH) != 0};
}

Result<std::optional<Location>> Walk(Task& task, const Path& path, HostStep step) {
  return Walker(task, path).Run(step);
}

Result<Location> Resolve(Task& task, const Path& path) {
  Location found;
  const auto step = [&](const Location& directory, const char* rest) -> Result<> {
    const int flags = path.follow ? O_PATH : O_PATH | O_NOFOLLOW;
    found = HostLocation(directory, TRY(OpenBeneath(directory.fd->get(), rest, flags)));
    return {};
  };
  return TRY(Walk(task, path, step)).value_or(std::move(found));
}

Result<Parent> ResolveParent(Task& task, const Path& path) {
  if (path.text.empty()) return Errno{ENOENT};
  Parent parent;
  Path leading = path;
  leading.follow = leading.allow_empty = true;
  std::string& text = leading.text;
  if (const size_t last = text.find_last_not_of('/'); last != kNone) {
    const size_t first = text.rfind('/', last) + 1;
    parent.name = text.substr(first, last + 1 - first);
    parent.trailing_slash = last + 1 < text.size();
    text.resize(first);
  }
  parent.directory = TRY(Resolve(task, leading));
  parent.inode = TRY(Inspect(task, parent.directory));
  if (parent.inode.type() != S_IFDIR) return Errno{ENOTDIR};
  TRY(CheckAccess(task, parent.directory, parent.inode, X_OK));
  if (parent.name.size() > NAME_MAX) return Errno{ENAMETOOLONG};
  return parent;
}

Result<Location> LookupChild(Task& task, const Location& directory, std::string_view name) {
  const Junction* junction = directory.junction ? directory.junction->Child(name) : nullptr;
  if (junction && junction->decides()) {
    if (!junction->shows) return Errno{ENOENT};
    return Enter(*junction, directory);
  }
  Result<Location> child = [&]() -> Result<Location> {
    if (directory.node) {
      return Location{.mount = directory.mount,
                      .node = TRY(directory.node->Lookup(task, name)),
                      .path = JoinPath(directory.path, name)};
    }
    return HostLocation(directory, TRY(OpenBeneath(directory.fd->get(), std::string(name).c_str(),
                                                   O_PATH | O_NOFOLLOW)));
  }();
  if (!junction) return child;
  if (child.ok() && TRY(TypeOf(task, *child)) == S_IFDIR) {
    child->junction = junction;
  } else if (junction->shows) {
    return Enter(*junction, directory);
  }
  return child;
}

Result<std::string> LinkText(Task& task, const Location& link) {
  if (link.file || TRY(TypeOf(task, link)) != S_IFLNK) return Errno{EINVAL};
  return link.node ? link.node->ReadLink(task) : ReadHostLink(link.fd->get(), "");
}

Result<std::shared_ptr<File>> FileAt(Task& task, int dirfd) {
  std::shared_ptr<File> file =
      dirfd == AT_FDCWD ? task.fs().cwd() : TRY(task.files().GetAny(dirfd));
  if (file->revoked()) return Errno{EACCES};
  return file;
}

void Observe(Task& task, Vfs::Use use, const Location& location, std::string_view rest) {
  const Vfs::Observer& observer = task.kernel().vfs().observer();
  if (!observer || !location.fd) return;
  const Result<std::string> path = PathOf(location);
  if (path.ok()) observer(use, JoinPath(*path, rest));
}

}  // namespace kvmsbx
