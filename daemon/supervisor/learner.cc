#include "daemon/supervisor/learner.h"

#include <absl/algorithm/container.h>
#include <absl/strings/match.h>
#include <absl/time/clock.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <climits>

#include "daemon/supervisor/clock.h"
#include "policy/default_view.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

using Used = internal::Notice::Used;
using Needed = std::map<std::string, Learner::Use>;

constexpr size_t kMaxPaths = 1 << 18;
// From this many rules on, their directory is granted instead.
constexpr int kCrowd = 5;

bool IsOfType(const std::string& path, mode_t type) {
  struct stat status;
  return lstat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == type;
}

bool IsVirtual(absl::string_view path) {
  return IsWithin(path, "/proc") || IsWithin(path, "/sys") || IsWithin(path, "/dev");
}

// Such as /etc, /var/lib or a home: too much else lies there to grant it for tidiness.
bool IsCommonGround(absl::string_view directory) {
  const absl::string_view parent = ParentPath(directory);
  return parent == "/" || parent == "/home" || parent == "/var";
}

void Raise(Needed& needs, const std::string& path, Learner::Use use) {
  Learner::Use& known = needs.emplace(path, use).first->second;
  known = std::max(known, use);
}

void MergeCrowds(Needed& needs) {
  struct Readers {
    int direct = 0;
    int deeper = 0;
  };
  // Backwards, so that a directory is looked at after those inside it.
  std::map<std::string, Readers, std::greater<>> directories;
  for (const auto& [path, use] : needs) {
    if (use == Used::USE_READ) ++directories[std::string(ParentPath(path))].direct;
  }
  for (const auto& [directory, readers] : directories) {
    if (IsCommonGround(directory)) continue;
    Readers& above = directories[std::string(ParentPath(directory))];
    if (readers.direct >= 2 && readers.direct + readers.deeper >= kCrowd) {
      Raise(needs, directory, Used::USE_READ);
      ++above.direct;
    } else {
      above.deeper += readers.direct + readers.deeper;
    }
  }
}

bool GivenFromAbove(const Needed& needs, absl::string_view path, Learner::Use use) {
  while (path != "/") {
    path = ParentPath(path);
    const auto it = needs.find(std::string(path));
    if (it != needs.end() && it->second >= std::max(use, Used::USE_READ)) return true;
  }
  return false;
}

template <typename Map>
bool LeadsToAnother(const Map& paths, const std::string& directory) {
  const auto next = paths.lower_bound(directory + "/");
  return next != paths.end() && IsWithin(next->first, directory);
}

}  // namespace

FileRules::Map Learner::OpenView(const FileRules::Map& defaults, const std::string& caller_cwd) {
  // One rule for each, as root can act as only one owner in a grant.
  std::vector<std::string> paths = {caller_cwd};
  if (DIR* root = opendir("/")) {
    while (const dirent* entry = readdir(root)) paths.push_back(AbsolutePath(entry->d_name, "/"));
    closedir(root);
  }
  FileRules::Map rules;
  for (const std::string& path : paths) {
    const FileRule* given = FileRules::Match(defaults, path);
    if (path == "/" || IsVirtual(path) || !IsOfType(path, S_IFDIR) ||
        (given != nullptr && given->access != FileAccess::kScratch)) {
      continue;
    }
    rules[path] = {.path = path, .access = FileAccess::kWrite, .source = path, .optional = true};
  }
  return rules;
}

// File times come from the coarse clock, so wait for it to pass every earlier file's.
Learner::Learner() : started_(absl::Now()) {
  while (absl::UnixEpoch() + ReadClock(CLOCK_REALTIME_COARSE) <= started_) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

void Learner::Note(Use use, absl::string_view path) {
  if (!absl::StartsWith(path, "/") || path.size() >= PATH_MAX) return;
  std::string clean = CleanPath(path);
  // Past the bound, and for a name that a policy file cannot hold, a directory stands in.
  while (clean != "/" &&
         (Printable(clean) != clean || (used_.size() >= kMaxPaths && !used_.contains(clean)))) {
    clean = std::string(ParentPath(clean));
    use = std::max(use, Used::USE_READ);
  }
  Raise(used_, clean, use);
}

bool Learner::Existed(const std::string& path) const {
  struct statx status;
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) != 0) return false;
  const absl::Time born =
      absl::TimeFromTimespec({status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
  return !(status.stx_mask & STATX_BTIME) || born <= started_;
}

Needed Learner::Needs(const FileRules::Map& defaults) const {
  Needed needs;
  for (const auto& [path, use] : used_) {
    // What the program made is covered by its write to the directory.
    if (path == "/" || IsVirtual(path) || !Existed(path)) continue;
    const FileRule* given = FileRules::Match(defaults, path);
    if (given != nullptr &&
        (given->access != FileAccess::kScratch || given->path == path || given->path == kHome)) {
      continue;
    }
    const bool directory = IsOfType(path, S_IFDIR);
    if (use == Used::USE_LOOKUP && directory && LeadsToAnother(defaults, path)) continue;
    needs[path] = directory ? use : std::max(use, Used::USE_READ);
  }
  return needs;
}

void Learner::WriteRules(const FileRules::Map& defaults, v1::Policy& policy) const {
  Needed needs = Needs(defaults);
  MergeCrowds(needs);
  for (const auto& [path, use] : needs) {
    if (GivenFromAbove(needs, path, use)) continue;
    if (use == Used::USE_LOOKUP && LeadsToAnother(needs, path)) continue;
    v1::FileRule& rule = *policy.add_filesystem();
    rule.set_path(path);
    // A directory that was only seen to exist can be an empty one.
    rule.set_access(use == Used::USE_WRITE  ? v1::FileRule::ACCESS_WRITE
                    : use == Used::USE_READ ? v1::FileRule::ACCESS_READ
                                            : v1::FileRule::ACCESS_SCRATCH);
  }
}

}  // namespace kvmsbx
