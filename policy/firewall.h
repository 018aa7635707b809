// Which outside addresses a sandbox may reach and listen on.
//
// A rule is HOST:PORT. An address or range means just that. A name, "public" and "*" never reach
// the host's loopback, link-local or unspecified addresses: only a range that lies inside one of
// those does, so "0.0.0.0/0" does not either.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <absl/types/span.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

struct sockaddr;

namespace kvmsbx {

// IPv4 is held in its mapped form, ::ffff:a.b.c.d, so the two spellings are one value.
struct IpAddress {
  static std::optional<IpAddress> Parse(absl::string_view text);
  // From the four bytes of an in_addr or the sixteen of an in6_addr.
  static IpAddress FromV4(const void* in_addr);
  static IpAddress FromV6(const void* in6_addr);

  bool IsV4() const;
  bool IsLoopback() const;
  bool IsUnspecified() const;
  // "10.0.0.1", "::1".
  std::string ToString() const;

  auto operator<=>(const IpAddress&) const = default;

  std::array<uint8_t, 16> bytes{};
};

struct Endpoint {
  // `address` is a whole sockaddr_in or sockaddr_in6. Any other family gives nothing.
  static std::optional<Endpoint> FromSockaddr(const sockaddr* address);
  // "10.0.0.1:80", "[::1]:80".
  std::string ToString() const;

  auto operator<=>(const Endpoint&) const = default;

  IpAddress address;
  uint16_t port = 0;
};

struct IpRange {
  bool Contains(const IpAddress& address) const;
  bool Contains(const IpRange& other) const { return other.bits >= bits && Contains(other.base); }

  IpAddress base;
  int bits = 128;
};

class NetworkRule {
 public:
  static absl::StatusOr<NetworkRule> ParseConnect(absl::string_view text);
  static absl::StatusOr<NetworkRule> ParseListen(absl::string_view text);

  // Whether this allows everything that `other` does.
  bool Covers(const NetworkRule& other) const;
  const std::string& text() const { return text_; }

 private:
  friend class Firewall;
  enum class Kind { kRange, kName, kSubdomains, kPublic, kAny };

  absl::Status ParseHost(absl::string_view host);
  absl::Status ParsePorts(absl::string_view ports);
  bool HasPort(uint16_t port) const { return port >= low_port_ && port <= high_port_; }
  bool MatchesName(absl::string_view name) const;
  bool Reaches(const IpAddress& address, absl::Span<const std::string> names) const;

  std::string text_;
  Kind kind_ = Kind::kRange;
  IpRange range_;
  std::string name_;
  uint16_t low_port_ = 0;
  uint16_t high_port_ = 0;
};

class Firewall {
 public:
  Firewall() = default;
  Firewall(std::vector<NetworkRule> connect, std::vector<NetworkRule> listen)
      : connect_(std::move(connect)), listen_(std::move(listen)) {}

  // Whether the sandbox may connect or send to `to` outside. `names` are those that the supervisor
  // itself resolved to this address. For a loopback address, true means the host's loopback and
  // false the sandbox's own. "localhost" in a rule stands for 127.0.0.1 and ::1.
  bool AllowsConnect(const Endpoint& to, absl::Span<const std::string> names = {}) const;

  // Whether `name` may be resolved, in any letter case and with or without a final dot.
  bool AllowsName(absl::string_view name) const;

  // The host address to bind when the guest binds `at`, or nothing if that stays inside. A guest's
  // wildcard address is narrowed to the one that a rule for its port names.
  std::optional<Endpoint> ListenAddress(const Endpoint& at) const;

  const std::vector<NetworkRule>& connect_rules() const { return connect_; }
  const std::vector<NetworkRule>& listen_rules() const { return listen_; }

 private:
  std::vector<NetworkRule> connect_;
  std::vector<NetworkRule> listen_;
};

}  // namespace kvmsbx
