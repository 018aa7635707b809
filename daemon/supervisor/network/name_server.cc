#include "daemon/supervisor/network/name_server.h"

#include <absl/strings/ascii.h>
#include <arpa/nameser.h>
#include <netdb.h>
#include <resolv.h>

#include <atomic>
#include <cstring>
#include <optional>
#include <string>
#include <thread>

#include "daemon/supervisor/network/gatekeeper.h"

namespace kvmsbx {
namespace {

// Queries past this many at once are dropped, and resolvers ask again.
constexpr int kMaxLookups = 64;
constexpr uint16_t kSecondsToLive = 30;

std::atomic<int> lookups;

struct Question {
  std::string wire;  // The query, up to the end of its question.
  std::string name;
  uint16_t type = 0;
};

std::optional<Question> Parse(std::string_view query) {
  HEADER header;
  if (query.size() < sizeof header) return std::nullopt;
  memcpy(&header, query.data(), sizeof header);
  if (header.qr || header.opcode != ns_o_query || ntohs(header.qdcount) != 1) return std::nullopt;
  const auto* start = reinterpret_cast<const uint8_t*>(query.data());
  char name[NS_MAXDNAME];
  const int size = dn_expand(start, start + query.size(), start + sizeof header, name, sizeof name);
  const size_t end = sizeof header + static_cast<size_t>(size) + NS_QFIXEDSZ;
  if (size < 0 || end > query.size()) return std::nullopt;
  const uint8_t* type = start + end - NS_QFIXEDSZ;
  return Question{std::string(query.substr(0, end)), absl::AsciiStrToLower(name),
                  static_cast<uint16_t>(type[0] << 8 | type[1])};
}

// An answer always fits one classic datagram, so no resolver falls back to TCP.
std::string Answer(const Question& question, ns_rcode code,
                   const std::vector<IpAddress>& addresses = {}) {
  std::string answer = question.wire;
  const auto size = static_cast<uint16_t>(question.type == ns_t_a ? NS_INADDRSZ : NS_IN6ADDRSZ);
  const uint16_t record[] = {htons(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ),  // The question's name.
                             htons(question.type),
                             htons(ns_c_in),
                             0,
                             htons(kSecondsToLive),
                             htons(size)};
  uint16_t count = 0;
  for (const IpAddress& address : addresses) {
    if (question.type != (address.IsV4() ? ns_t_a : ns_t_aaaa)) continue;
    if (answer.size() + sizeof record + size > NS_PACKETSZ) break;
    answer.append(reinterpret_cast<const char*>(record), sizeof record);
    answer.append(address.bytes.end() - size, address.bytes.end());
    ++count;
  }
  HEADER header;
  memcpy(&header, answer.data(), sizeof header);
  header.qr = header.ra = 1;
  header.aa = header.tc = header.ad = 0;
  header.rcode = code;
  header.ancount = htons(count);
  header.nscount = header.arcount = 0;
  memcpy(answer.data(), &header, sizeof header);
  return answer;
}

// Asks for both families, so that a name that has only one is not said to be unknown.
std::string LookUp(const Question& question, Gatekeeper& gatekeeper) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error = getaddrinfo(question.name.c_str(), nullptr, &hints, &list);
  if (error == EAI_NODATA) return Answer(question, ns_r_noerror);
  if (error != 0) return Answer(question, error == EAI_NONAME ? ns_r_nxdomain : ns_r_servfail);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  std::vector<IpAddress> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    if (const auto endpoint = Endpoint::FromSockaddr(entry->ai_addr)) {
      addresses.push_back(endpoint->address);
      gatekeeper.NoteResolved(question.name, endpoint->address);
    }
  }
  return Answer(question, ns_r_noerror, addresses);
}

}  // namespace

void AnswerQuery(std::string_view query, const std::shared_ptr<Gatekeeper>& gatekeeper,
                 absl::FunctionRef<void(std::string_view name)> denied,
                 std::function<void(std::string_view answer)> reply) {
  std::optional<Question> question = Parse(query);
  if (!question) return;
  const bool for_address = question->type == ns_t_a || question->type == ns_t_aaaa;
  if (question->type == ns_t_ptr || !gatekeeper->MayResolve(question->name)) {
    if (for_address) denied(question->name);
    return reply(Answer(*question, ns_r_nxdomain));
  }
  if (!for_address) return reply(Answer(*question, ns_r_noerror));
  if (lookups >= kMaxLookups) return;
  ++lookups;
  // getaddrinfo cannot be cancelled, so the thread owns all that it uses and nobody waits for it.
  std::thread([question = *std::move(question), gatekeeper, reply = std::move(reply)] {
    reply(LookUp(question, *gatekeeper));
    --lookups;
  }).detach();
}

}  // namespace kvmsbx
