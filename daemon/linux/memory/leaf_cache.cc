#include "daemon/linux/memory/leaf_cache.h"

namespace kvmsbx {

void LeafCache::Put(Key key, const vcpu::LeafTable& leaf) {
  absl::MutexLock lock(&mutex_);
  newest_first_.emplace_front(std::move(key), leaf);
  if (newest_first_.size() <= kMaxTables) return;
  tables_.Retire({newest_first_.back().second.table()});
  newest_first_.pop_back();
}

std::optional<vcpu::LeafTable> LeafCache::Take(const Key& key) {
  absl::MutexLock lock(&mutex_);
  for (auto next = newest_first_.begin(); next != newest_first_.end(); ++next) {
    if (next->first != key) continue;
    std::optional<vcpu::LeafTable> leaf = next->second;
    newest_first_.erase(next);
    return leaf;
  }
  return std::nullopt;
}

}  // namespace kvmsbx
