#include "policy/firewall.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

#include <cstring>

#include "base/status.h"
#include "policy/mistake.h"

namespace kvmsbx {
namespace {

constexpr int kMappedBits = 96;
constexpr size_t kV4Offset = kMappedBits / 8;

constexpr IpRange V4(uint8_t a, uint8_t b, uint8_t c, uint8_t d, int bits) {
  return {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}}, kMappedBits + bits};
}

constexpr IpRange kAllV4 = V4(0, 0, 0, 0, 0);
constexpr IpRange kLoopbackV4 = V4(127, 0, 0, 0, 8);
constexpr IpRange kLoopbackV6 = {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}, 128};
constexpr IpRange kNat64 = {{{0, 0x64, 0xff, 0x9b}}, kMappedBits};
constexpr IpRange kGlobalV6 = {{{0x20}}, 3};

// The host itself and its link, where cloud metadata services live.
constexpr IpRange kHostLocal[] = {
    kLoopbackV4,          V4(0, 0, 0, 0, 8), V4(169, 254, 0, 0, 16),
    {{}, kMappedBits},  // ::, ::1 and IPv4-compatible addresses
    {{{0xfe, 0x80}}, 10},
};

// Private, shared, benchmarking, multicast and reserved space, and tunnels that can lead there.
constexpr IpRange kNotPublic[] = {
    V4(10, 0, 0, 0, 8),   V4(100, 64, 0, 0, 10),  V4(172, 16, 0, 0, 12),
    V4(192, 0, 0, 0, 24), V4(192, 168, 0, 0, 16), V4(198, 18, 0, 0, 15),
    V4(224, 0, 0, 0, 3),  {{{0x20, 0x01}}, 32},   {{{0x20, 0x02}}, 16},
};

template <typename T>
bool AnyContains(absl::Span<const IpRange> ranges, const T& inner) {
  return absl::c_any_of(ranges, [&](const IpRange& range) { return range.Contains(inner); });
}

// Where a NAT64 gateway would lead.
IpAddress Translated(const IpAddress& address) {
  return kNat64.Contains(address) ? IpAddress::FromV4(&address.bytes[kV4Offset]) : address;
}

bool IsHostLocal(const IpAddress& address) { return AnyContains(kHostLocal, Translated(address)); }

bool IsPublic(const IpAddress& given) {
  const IpAddress address = Translated(given);
  return (address.IsV4() || kGlobalV6.Contains(address)) && !IsHostLocal(address) &&
         !AnyContains(kNotPublic, address);
}

bool IsPublic(const IpRange& range) {
  return IsPublic(range.base) && (kAllV4.Contains(range) || kGlobalV6.Contains(range)) &&
         absl::c_none_of(kNotPublic, [&](const IpRange& other) { return range.Contains(other); });
}

bool NamesHostLocal(const IpRange& range) { return AnyContains(kHostLocal, range); }

bool IsLocalhost(const IpAddress& address) {
  return address == V4(127, 0, 0, 1, 32).base || address == kLoopbackV6.base;
}

std::string CanonicalName(absl::string_view name) {
  return absl::AsciiStrToLower(absl::StripSuffix(name, "."));
}

bool IsHostName(absl::string_view name) {
  const std::vector<absl::string_view> labels = absl::StrSplit(name, '.');
  const auto is_label = [](absl::string_view label) {
    return !label.empty() && label.size() <= 63 && absl::c_all_of(label, [](char c) {
      return absl::ascii_isalnum(c) || c == '-' || c == '_';
    });
  };
  // A resolver would read "127.1" or "0x7f000001" as an address.
  in_addr numeric;
  return name.size() <= 253 && absl::c_all_of(labels, is_label) &&
         !absl::c_all_of(labels.back(), absl::ascii_isdigit) &&
         inet_aton(std::string(name).c_str(), &numeric) == 0;
}

}  // namespace

std::optional<IpAddress> IpAddress::Parse(absl::string_view text) {
  if (absl::StrContains(text, '\0')) return std::nullopt;
  const std::string terminated(text);
  in6_addr raw;
  if (inet_pton(AF_INET, terminated.c_str(), &raw) == 1) return FromV4(&raw);
  if (inet_pton(AF_INET6, terminated.c_str(), &raw) == 1) return FromV6(&raw);
  return std::nullopt;
}

IpAddress IpAddress::FromV4(const void* in_addr) {
  IpAddress address = kAllV4.base;
  std::memcpy(&address.bytes[kV4Offset], in_addr, address.bytes.size() - kV4Offset);
  return address;
}

IpAddress IpAddress::FromV6(const void* in6_addr) {
  IpAddress address;
  std::memcpy(address.bytes.data(), in6_addr, address.bytes.size());
  return address;
}

bool IpAddress::IsV4() const { return kAllV4.Contains(*this); }

bool IpAddress::IsLoopback() const {
  return kLoopbackV4.Contains(*this) || kLoopbackV6.Contains(*this);
}

bool IpAddress::IsUnspecified() const { return *this == IpAddress{} || *this == kAllV4.base; }

std::string IpAddress::ToString() const {
  char text[INET6_ADDRSTRLEN];
  return IsV4() ? inet_ntop(AF_INET, &bytes[kV4Offset], text, sizeof text)
                : inet_ntop(AF_INET6, bytes.data(), text, sizeof text);
}

std::optional<Endpoint> Endpoint::FromSockaddr(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    return Endpoint{IpAddress::FromV4(&v4->sin_addr), ntohs(v4->sin_port)};
  }
  if (address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    return Endpoint{IpAddress::FromV6(&v6->sin6_addr), ntohs(v6->sin6_port)};
  }
  return std::nullopt;
}

std::string Endpoint::ToString() const {
  return address.IsV4() ? absl::StrCat(address.ToString(), ":", port)
                        : absl::StrCat("[", address.ToString(), "]:", port);
}

bool IpRange::Contains(const IpAddress& address) const {
  const int whole = bits / 8;
  if (std::memcmp(base.bytes.data(), address.bytes.data(), whole) != 0) return false;
  return bits % 8 == 0 || ((base.bytes[whole] ^ address.bytes[whole]) >> (8 - bits % 8)) == 0;
}

absl::StatusOr<NetworkRule> NetworkRule::ParseConnect(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const size_t colon = text.rfind(':');
  if (absl::StrContains(text, "://")) return Mistake(text, "is a URL; write HOST:PORT");
  if (colon == absl::string_view::npos || absl::EndsWith(text, "]")) {
    return Mistake(text, "has no port; write HOST:PORT, or HOST:* for every port");
  }
  NetworkRule rule;
  rule.text_ = std::string(text);
  RETURN_IF_ERROR(rule.ParseHost(text.substr(0, colon)));
  RETURN_IF_ERROR(rule.ParsePorts(text.substr(colon + 1)));
  return rule;
}

absl::StatusOr<NetworkRule> NetworkRule::ParseListen(absl::string_view text) {
  NetworkRule rule = TRY_STATUS(ParseConnect(text));
  if (rule.kind_ != Kind::kRange && rule.kind_ != Kind::kAny && rule.name_ != "localhost") {
    return Mistake(text, "is not an address to listen on; write one like 127.0.0.1:8080");
  }
  // The wildcard address takes in every other.
  if (rule.kind_ == Kind::kRange && rule.range_.base.IsUnspecified()) {
    if (rule.range_.bits == 128) rule.kind_ = Kind::kAny;
  }
  return rule;
}

absl::Status NetworkRule::ParseHost(absl::string_view host) {
  name_ = CanonicalName(host);
  if (name_ == "*" || name_ == "public") {
    kind_ = name_ == "*" ? Kind::kAny : Kind::kPublic;
    return absl::OkStatus();
  }
  if (absl::StartsWith(name_, "*.") && IsHostName(name_.substr(2))) {
    kind_ = Kind::kSubdomains;
    name_.erase(0, 1);
    return absl::OkStatus();
  }
  if (IsHostName(name_)) {
    kind_ = Kind::kName;
    return absl::OkStatus();
  }
  name_.clear();

  // Both "[fd00::/8]" and "[fd00::]/8" are in use.
  std::string bare(host);
  const bool bracketed = absl::StartsWith(host, "[") && absl::c_count(host, ']') == 1;
  if (bracketed) bare.erase(bare.find(']'), 1).erase(0, 1);
  const std::vector<absl::string_view> parts = absl::StrSplit(bare, absl::MaxSplits('/', 1));
  const bool v6 = absl::StrContains(parts[0], ':');
  if (v6 && !bracketed) return Mistake(text_, "needs brackets around IPv6, like [::1]:80");
  const std::optional<IpAddress> base = IpAddress::Parse(parts[0]);
  if (!base) return Mistake(host, "is not an address, a range, a name, *.name, public or *");
  const int most = v6 ? 128 : 32;
  int bits = most;
  if (parts.size() > 1 && (!absl::SimpleAtoi(parts[1], &bits) || bits < 0 || bits > most)) {
    return Mistake(host, absl::StrCat("needs a prefix length from 0 to ", most));
  }
  range_ = {*base, bits + 128 - most};
  for (int bit = range_.bits; bit < 128; ++bit) range_.base.bytes[bit / 8] &= ~(0x80 >> bit % 8);
  return absl::OkStatus();
}

absl::Status NetworkRule::ParsePorts(absl::string_view ports) {
  const std::vector<absl::string_view> ends =
      absl::StrSplit(ports == "*" ? "1-65535" : ports, absl::MaxSplits('-', 1));
  int low;
  int high;
  if (!absl::SimpleAtoi(ends.front(), &low) || !absl::SimpleAtoi(ends.back(), &high) || low < 1 ||
      low > high || high > UINT16_MAX) {
    return Mistake(ports, "is not a port from 1 to 65535, a range like 8000-8099, or *");
  }
  low_port_ = low;
  high_port_ = high;
  return absl::OkStatus();
}

bool NetworkRule::MatchesName(absl::string_view name) const {
  switch (kind_) {
    case Kind::kRange:
      return false;
    case Kind::kName:
      return name == name_;
    case Kind::kSubdomains:
      return absl::EndsWith(name, name_);
    case Kind::kPublic:
    case Kind::kAny:
      return true;
  }
}

bool NetworkRule::Reaches(const IpAddress& address, absl::Span<const std::string> names) const {
  if (name_ == "localhost") return IsLocalhost(address);
  if (kind_ == Kind::kRange) {
    // "[::/0]" takes in the mapped form of IPv4, but does not mean it.
    return range_.Contains(address) && address.IsV4() == kAllV4.Contains(range_) &&
           (!IsHostLocal(address) || NamesHostLocal(range_));
  }
  if (kind_ == Kind::kPublic) return IsPublic(address);
  const auto matches = [&](const std::string& name) { return MatchesName(CanonicalName(name)); };
  return !IsHostLocal(address) && (kind_ == Kind::kAny || absl::c_any_of(names, matches));
}

bool NetworkRule::Covers(const NetworkRule& other) const {
  if (!HasPort(other.low_port_) || !HasPort(other.high_port_)) return false;
  if (other.name_ == "localhost") return name_ == "localhost";
  if (other.kind_ != Kind::kRange) {
    // A name may lead to a private address, so "public" does not cover it.
    if (kind_ == Kind::kAny) return true;
    if (kind_ == Kind::kSubdomains) return MatchesName(other.name_);
    return kind_ == other.kind_ && name_ == other.name_;
  }
  if (name_ == "localhost") return other.range_.bits == 128 && IsLocalhost(other.range_.base);
  if (kind_ == Kind::kPublic) return IsPublic(other.range_);
  if (kind_ == Kind::kAny) return !NamesHostLocal(other.range_);
  return kind_ == Kind::kRange && range_.Contains(other.range_) &&
         kAllV4.Contains(range_) == kAllV4.Contains(other.range_) &&
         NamesHostLocal(range_) == NamesHostLocal(other.range_);
}

bool Firewall::AllowsConnect(const Endpoint& to, absl::Span<const std::string> names) const {
  return absl::c_any_of(connect_, [&](const NetworkRule& rule) {
    return rule.HasPort(to.port) && rule.Reaches(to.address, names);
  });
}

bool Firewall::AllowsName(absl::string_view name) const {
  const std::string canonical = CanonicalName(name);
  return IsHostName(canonical) && absl::c_any_of(connect_, [&](const NetworkRule& rule) {
           return rule.MatchesName(canonical);
         });
}

std::optional<Endpoint> Firewall::ListenAddress(const Endpoint& at) const {
  std::optional<Endpoint> narrowed;
  for (const NetworkRule& rule : listen_) {
    if (!rule.HasPort(at.port)) continue;
    if (!at.address.IsUnspecified()) {
      if (rule.Reaches(at.address, {})) return at;
    } else if (rule.kind_ == NetworkRule::Kind::kAny ||
               (rule.kind_ == NetworkRule::Kind::kRange && rule.range_.base.IsUnspecified())) {
      return at;
    } else if (!narrowed && rule.name_ == "localhost") {
      narrowed = {V4(127, 0, 0, 1, 32).base, at.port};
    } else if (!narrowed && rule.range_.bits == 128) {
      // An IPv6 socket can serve an IPv4 address, but not the other way round.
      if (rule.range_.base.IsV4() || !at.address.IsV4()) narrowed = {rule.range_.base, at.port};
    }
  }
  return narrowed;
}

}  // namespace kvmsbx
