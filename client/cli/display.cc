#include "client/cli/display.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include "base/status.h"
#include "policy/mistake.h"
#include "proto/json.h"

namespace kvmsbx {

void Say(absl::string_view message) {
  fflush(stdout);
  for (const absl::string_view line : absl::StrSplit(message, '\n')) {
    absl::FPrintF(stderr, "kvmsbx: %s\n", Printable(line));
  }
}

void Print(absl::string_view line) { puts(Printable(line).c_str()); }

void PrintJson(const google::protobuf::Message& message) { Print(ToJson(message)); }

void PrintJsonArray(const std::vector<const google::protobuf::Message*>& messages) {
  std::string items;
  for (const auto* message : messages) {
    absl::StrAppend(&items, items.empty() ? "" : ",", ToJson(*message));
  }
  Print(absl::StrCat("[", items, "]"));
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<int> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&line, "%-*s  ", widths[i], row[i]);
    Print(absl::StripTrailingAsciiWhitespace(line));
  }
}

absl::Status Flush() {
  return fflush(stdout) == 0 && !ferror(stdout) ? absl::OkStatus() : ErrnoStatus("stdout");
}

std::string FormatTime(int64_t unix_time_us, bool precise) {
  return absl::FormatTime(precise ? "%Y-%m-%d %H:%M:%E3S" : "%Y-%m-%d %H:%M:%S",
                          absl::FromUnixMicros(unix_time_us), absl::LocalTimeZone());
}

std::string FormatElapsed(uint64_t microseconds) {
  const uint64_t seconds = microseconds / 1'000'000;
  if (seconds < 60) return absl::StrFormat("%.2fs", static_cast<double>(microseconds) / 1e6);
  if (seconds < 3600) return absl::StrFormat("%dm%02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh%02dm", seconds / 3600, seconds / 60 % 60);
}

std::string EnumWords(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name.substr(name.find('_') + 1)), {{"_", " "}});
}

}  // namespace kvmsbx
