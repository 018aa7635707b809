// Errors in a policy: what is wrong, where, and what may have been meant.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/string_view.h>
#include <absl/types/span.h>

#include <string>
#include <vector>

namespace kvmsbx {

// `text` made safe for a log or a terminal.
std::string Printable(absl::string_view text);

// An InvalidArgument that reads "'`text`' `complaint`".
absl::Status Mistake(absl::string_view text, absl::string_view complaint);

// "; did you mean 'X'?" if a choice is near `word`, else the choices if they are few, else nothing.
std::string Suggestion(absl::string_view word, absl::Span<const std::string> choices);

// Every mistake in a policy, each at a field such as "filesystem[2].path".
class Mistakes {
 public:
  struct Entry {
    std::string field;
    std::string message;
  };

  // Records `status` unless it is OK. Returns whether it is.
  bool Check(std::string field, const absl::Status& status);
  void Add(std::string field, std::string message);

  const std::vector<Entry>& entries() const { return entries_; }
  // One line for each mistake, or OK.
  absl::Status status() const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace kvmsbx
