#include "policy/mistake.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

namespace kvmsbx {
namespace {

constexpr size_t kMaxMistakes = 20;
constexpr size_t kMaxQuotedBytes = 200;
constexpr size_t kMaxListedChoices = 12;

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter != b[i - 1] ? 1 : 0);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// The length of the well-formed, printable character beyond ASCII that starts `text`, or 0.
size_t WideCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < size) return 0;
  uint32_t code = lead & (0x7f >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr uint32_t kLowest[] = {0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= kLowest[size - 2] && code <= 0x10ffff && !surrogate && !reorders ? size : 0;
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t size = absl::ascii_isprint(text[0]) ? 1 : WideCharacter(text);
    absl::StrAppend(&out, size > 0 ? text.substr(0, size) : absl::CHexEscape(text.substr(0, 1)));
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return out;
}

absl::Status Mistake(absl::string_view text, absl::string_view complaint) {
  return absl::InvalidArgumentError(absl::StrCat("'", Printable(text.substr(0, kMaxQuotedBytes)),
                                                 text.size() > kMaxQuotedBytes ? "...' " : "' ",
                                                 complaint));
}

std::string Suggestion(absl::string_view word, absl::Span<const std::string> choices) {
  const std::string lower = absl::AsciiStrToLower(word.substr(0, kMaxQuotedBytes));
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(2, lower.size() / 3) + 1;
  for (const std::string& choice : choices) {
    if (const size_t distance = EditDistance(lower, absl::AsciiStrToLower(choice));
        distance < least) {
      least = distance;
      nearest = &choice;
    }
  }
  if (nearest != nullptr) return absl::StrCat("; did you mean '", *nearest, "'?");
  if (choices.size() > kMaxListedChoices) return "";
  return absl::StrCat("; choose from ", absl::StrJoin(choices, ", "));
}

bool Mistakes::Check(std::string field, const absl::Status& status) {
  if (!status.ok()) Add(std::move(field), std::string(status.message()));
  return status.ok();
}

void Mistakes::Add(std::string field, std::string message) {
  if (entries_.size() < kMaxMistakes) entries_.push_back({std::move(field), std::move(message)});
}

absl::Status Mistakes::status() const {
  if (entries_.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrJoin(entries_, "\n", [](std::string* out, const Entry& entry) {
        absl::StrAppend(out, entry.field, ": ", entry.message);
      }));
}

}  // namespace kvmsbx
