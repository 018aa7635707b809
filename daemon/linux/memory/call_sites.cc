#include "daemon/linux/memory/call_sites.h"

#include <sys/mman.h>

#include <array>
#include <cstring>

#include "daemon/linux/memory/pager.h"
#include "vcpu/system_area.h"

namespace kvmsbx {
namespace {

constexpr std::array<uint8_t, 2> kSyscall = {0x0f, 0x05};
constexpr uint8_t kJumpOpcode = 0xe9;
constexpr uint64_t kJumpSize = 5;

struct [[gnu::packed]] Trampoline {
  uint8_t load[3] = {0x4c, 0x8d, 0x1d};  // lea after_site(%rip), %r11
  int32_t after_site = 0;
  uint8_t jump[6] = {0xff, 0x25};  // jmp *entry(%rip)
  uint64_t entry = vcpu::kStubAddress + vcpu::SystemArea::stub().rewritten_entry;
};

}  // namespace

void CallSites::Rewrite(GuestAddr site, MemoryMap& map, Pager& pager) {
  const Mapping* code = map.Find(site);
  std::array<uint8_t, kJumpSize> bytes = {};
  if (code == nullptr || !code->file || code->shared || code->dont_fork ||
      code->protection != (PROT_READ | PROT_EXEC) || site % kPageSize > kPageSize - kJumpSize ||
      sites_.size() >= kMaxSites || map.full() || !pager.Peek(site, bytes) ||
      bytes[0] != kSyscall[0] || bytes[1] != kSyscall[1]) {
    return;
  }
  // A neighbour's jump may be using these two bytes, or may have changed the three after them.
  const auto neighbour = trampolines_.lower_bound(site - (kJumpSize - 1));
  if (neighbour != trampolines_.end() && neighbour->first < site + kJumpSize) return;

  int32_t distance = 0;
  bytes[1] = 0;
  std::memcpy(&distance, &bytes[1], sizeof distance);
  const GuestAddr window = site + kJumpSize + static_cast<uint64_t>(int64_t{distance});
  if (window < MemoryMap::kLowest || window >= vcpu::kUserTop - kPageSize) return;
  GuestAddr address = (window + kTrampolineSize - 1) & -kTrampolineSize;
  while (sites_.contains(address)) address += kTrampolineSize;
  const Mapping* there = map.Find(address);
  if (address - window > UINT8_MAX || (there != nullptr && !there->hidden)) return;

  const Mapping text = *code;
  const Mapping page = {.start = PageFloor(address),
                        .end = PageFloor(address) + kPageSize,
                        .protection = PROT_READ | PROT_EXEC,
                        .hidden = true};
  if (there == nullptr) map.Insert(page);
  const Trampoline trampoline = {
      .after_site =
          static_cast<int32_t>(site + kSyscall.size() - (address + offsetof(Trampoline, jump)))};
  const std::array<uint8_t, 2> jump = {kJumpOpcode, static_cast<uint8_t>(address - window)};
  sites_[address] = site;
  trampolines_[site] = address;
  if (!pager.Poke(page, address, {reinterpret_cast<const uint8_t*>(&trampoline), sizeof trampoline})
           .ok() ||
      !pager.Poke(text, site, jump).ok()) {
    Evict(page.start, page.end, map, pager);
  }
}

void CallSites::Evict(GuestAddr start, GuestAddr end, MemoryMap& map, Pager& pager) {
  if (start >= end) return;
  std::vector<std::pair<GuestAddr, GuestAddr>> affected(trampolines_.lower_bound(start),
                                                        trampolines_.lower_bound(end));
  for (auto next = sites_.lower_bound(start); next != sites_.end() && next->first < end; ++next) {
    affected.emplace_back(next->second, next->first);
  }
  for (const auto& [site, trampoline] : affected) {
    if (trampolines_.erase(site) == 0) continue;
    // With no memory for a copy, the page goes back to being the file's.
    if (!pager.Poke(*map.Find(site), site, kSyscall).ok()) {
      pager.Release({PageFloor(site), PageFloor(site) + kPageSize});
    }
    sites_.erase(trampoline);
    if (retired_.size() >= kMaxSites) retired_.erase(retired_.begin());
    retired_[trampoline] = site;
    const GuestAddr page = PageFloor(trampoline);
    if (sites_.lower_bound(page) != sites_.lower_bound(page + kPageSize)) continue;
    map.Remove(page, page + kPageSize);
    pager.Release({page, page + kPageSize});
  }
}

std::optional<GuestAddr> CallSites::SiteOf(GuestAddr address, const MemoryMap& map) const {
  const Mapping* there = map.Find(address);
  const bool runnable = there != nullptr && (there->protection & PROT_EXEC) != 0;
  if (runnable && !there->hidden) return std::nullopt;
  for (const auto* known : {&sites_, &retired_}) {
    const auto found = known->find(address & -kTrampolineSize);
    if (found != known->end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace kvmsbx
