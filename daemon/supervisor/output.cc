#include "daemon/supervisor/output.h"

#include <algorithm>
#include <thread>

namespace kvmsbx {
namespace {

constexpr size_t kPieceBytes = 64 << 10;
// Bounds the log when the two streams take turns in tiny pieces.
constexpr size_t kMaxPieces = 64 << 10;

bool WriteAll(int fd, absl::string_view data) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written < 0) return false;
    data.remove_prefix(written);
  }
  return true;
}

}  // namespace

void Output::Pump(uint32_t stream, UniqueFd from, UniqueFd to) {
  const absl::MutexLock lock(&mutex_);
  ++pumps_;
  std::thread([this, stream, from = std::move(from), to = std::move(to)] {
    char buffer[kPieceBytes];
    for (ssize_t got; (got = read(from.get(), buffer, sizeof buffer)) > 0;) {
      const absl::string_view data(buffer, Admit(got));
      if (data.size() < static_cast<size_t>(got)) limit_reached_();
      if (!to.valid()) Log(stream, data);
      if (to.valid() && !WriteAll(to.get(), data)) break;
    }
    const absl::MutexLock lock(&mutex_);
    --pumps_;
  }).detach();
}

void Output::SetLimit(uint64_t bytes) {
  const absl::MutexLock lock(&mutex_);
  limit_ = bytes;
}

void Output::Drain(absl::Duration patience) {
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(
                              +[](int* pumps) { return *pumps == 0; }, &pumps_),
                          patience);
}

size_t Output::Admit(size_t size) {
  const absl::MutexLock lock(&mutex_);
  size = std::min(size, limit_ - std::min(limit_, admitted_));
  admitted_ += size;
  return size;
}

void Output::Log(uint32_t stream, absl::string_view data) {
  if (data.empty()) return;
  {
    const absl::MutexLock lock(&mutex_);
    if (log_.empty() || log_.back().stream != stream ||
        log_.back().data.size() + data.size() > kPieceBytes) {
      log_.push_back({end_, stream});
    }
    log_.back().data.append(data.data(), data.size());
    end_ += data.size();
    while (end_ - log_.front().position > kLogBytes || log_.size() > kMaxPieces) log_.pop_front();
  }
  changes_.Notify();
}

std::optional<internal::Output> Output::Read(uint64_t& position) {
  const absl::MutexLock lock(&mutex_);
  if (position >= end_) return std::nullopt;
  const auto piece = std::partition_point(log_.begin(), log_.end(), [&](const Piece& candidate) {
    return candidate.position + candidate.data.size() <= position;
  });
  const uint64_t start = std::max(position, piece->position);
  internal::Output output;
  output.set_stream(piece->stream);
  output.set_dropped(start - position);
  output.set_data(piece->data.substr(start - piece->position));
  position = start + output.data().size();
  return output;
}

uint64_t Output::end() {
  const absl::MutexLock lock(&mutex_);
  return end_;
}

}  // namespace kvmsbx
