#include "policy/units.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <cmath>
#include <optional>

#include "policy/mistake.h"

namespace kvmsbx {
namespace {

std::string Squeezed(absl::string_view text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}});
}

std::optional<double> SizeUnit(absl::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = absl::string_view("kmgt").find(unit[0]);
  if (power == absl::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000, power + 1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024, power + 1);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(absl::string_view text) {
  const std::string clean = Squeezed(text);
  if (clean == "unlimited") return kUnlimited;
  const size_t digits = std::min(clean.find_first_not_of("0123456789."), clean.size());
  const std::optional<double> unit = SizeUnit(clean.substr(digits));
  double number;
  if (!unit || !absl::SimpleAtod(clean.substr(0, digits), &number) || number * *unit >= 0x1p63) {
    return Mistake(text, "is not a size; write one like 256MiB or 2G, or 'unlimited'");
  }
  return static_cast<uint64_t>(number * *unit);
}

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  std::string clean = Squeezed(text);
  if (clean == "unlimited") return absl::InfiniteDuration();
  if (!clean.empty() && absl::ascii_isdigit(clean.back())) clean += 's';
  absl::Duration duration;
  if (!absl::ParseDuration(clean, &duration) || duration <= absl::ZeroDuration()) {
    return Mistake(text, "is not a duration above zero; write one like 30s, 500ms or 1h30m");
  }
  return duration;
}

std::string FormatSize(uint64_t bytes) {
  if (bytes == kUnlimited) return "unlimited";
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < std::size(kUnits); ++unit) value /= 1024;
  return absl::StrFormat("%.4g%s", value, kUnits[unit]);
}

}  // namespace kvmsbx
