// Text for people. Whatever came from a sandbox or a daemon stays text: control characters are
// escaped on the way out.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

namespace google::protobuf {
class Message;
}

namespace kvmsbx {

// To stderr, with "kvmsbx: " before each line.
void Say(absl::string_view message);

// One line to stdout.
void Print(absl::string_view line);
void PrintJson(const google::protobuf::Message& message);
void PrintJsonArray(const std::vector<const google::protobuf::Message*>& messages);
// Columns are as wide as their widest cell.
void PrintTable(const std::vector<std::vector<std::string>>& rows);
absl::Status Flush();

// Local time, to the second or with `precise` the millisecond.
std::string FormatTime(int64_t unix_time_us, bool precise = false);
// "0.25s", "3m05s", "2h10m".
std::string FormatElapsed(uint64_t microseconds);
// "REASON_TASK_LIMIT" gives "task limit".
std::string EnumWords(const std::string& name);

}  // namespace kvmsbx
