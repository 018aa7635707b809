#include "client/cli/hints.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "client/cli/display.h"
#include "policy/default_view.h"

namespace kvmsbx {
namespace {

constexpr int kMaxDenialHints = 5;

// The directory on `path` that has `program`, or empty.
std::string Search(absl::string_view path, const std::string& program, const std::string& cwd) {
  for (const absl::string_view entry : absl::StrSplit(path, ':')) {
    std::string directory = AbsolutePath(entry, cwd);
    const std::string file = absl::StrCat(directory, "/", program);
    struct stat status;
    if (stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        access(file.c_str(), X_OK) == 0) {
      return directory;
    }
  }
  return "";
}

// Directories are compared, not programs: a virtual environment's python is a link to the system's.
bool SameDirectory(const std::string& a, const std::string& b) {
  struct stat first, second;
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// A program in PREFIX/bin usually needs the rest of PREFIX, but a home is too much to suggest.
std::string GrantFor(const std::string& directory) {
  const std::string prefix(ParentPath(directory));
  const char* home = getenv("HOME");
  const bool installed = directory.ends_with("/bin") || directory.ends_with("/shims");
  const bool wide = prefix.ends_with("/.local") || (home != nullptr && IsWithin(home, prefix));
  return installed && !wide ? prefix : directory;
}

std::string ShellWord(const std::string& word) {
  constexpr char kPlain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+";
  if (word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

void HintAboutPath(const v1::ProcessSpec& spec) {
  const std::string& program = spec.args(0);
  const char* own_path = getenv("PATH");
  if (own_path == nullptr || absl::StrContains(program, '/')) return;
  absl::string_view sandbox_path = kDefaultPath;
  for (absl::string_view assignment : spec.env()) {
    if (absl::ConsumePrefix(&assignment, "PATH=")) sandbox_path = assignment;
  }
  const std::string own = Search(own_path, program, spec.caller_cwd());
  const std::string theirs = Search(sandbox_path, program, spec.caller_cwd());
  if (own.empty() || SameDirectory(own, theirs)) return;
  const std::string file = absl::StrCat(own, "/", program);
  const bool visible = IsWithin(own, "/usr") || own == "/bin" || own == "/sbin";
  Say(absl::StrCat("your PATH has ", file, ", but the sandbox's has ",
                   theirs.empty() ? "none" : absl::StrCat(theirs, "/", program), ". For yours: ",
                   visible ? "" : absl::StrCat("--ro ", ShellWord(GrantFor(own)), " "), "-- ",
                   ShellWord(file)));
}

std::string DescribeDenial(const v1::Denial& denial) {
  switch (denial.kind()) {
    case v1::Denial::KIND_READ:
      return "reading " + denial.subject();
    case v1::Denial::KIND_WRITE:
      return "writing " + denial.subject();
    case v1::Denial::KIND_CONNECT:
      return "connecting to " + denial.subject();
    case v1::Denial::KIND_LISTEN:
      return "listening on " + denial.subject();
    case v1::Denial::KIND_RESOLVE:
      return "resolving " + denial.subject();
    case v1::Denial::KIND_SYSCALL:
      return "calling " + denial.subject();
    default:
      return "going past the limit on " + denial.subject();
  }
}

void HintAboutDenials(const v1::ExitStatus& exit) {
  const bool interrupted = exit.signal() == SIGINT || exit.signal() == SIGPIPE ||
                           exit.signal() == SIGTERM || exit.signal() == SIGHUP;
  if (exit.code() == 0 || interrupted) return;
  // The last ones are the likeliest cause.
  const int first = std::max(0, exit.denials_size() - kMaxDenialHints);
  for (int i = first; i < exit.denials_size(); ++i) {
    const v1::Denial& denial = exit.denials(i);
    Say(absl::StrCat("the policy refused ", DescribeDenial(denial),
                     denial.rule() == "default" ? "" : absl::StrCat(" (", denial.rule(), ")"),
                     denial.hint().empty() ? "" : "; to allow it: " + denial.hint()));
  }
  if (first > 0) Say(absl::StrCat("and ", first, " more before those; --report lists them"));
}

}  // namespace kvmsbx
