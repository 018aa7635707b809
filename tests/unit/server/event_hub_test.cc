#include "daemon/server/event_hub.h"

#include <gtest/gtest.h>

namespace kvmsbx {
namespace {

TEST(EventHub, AReaderThatFallsBehindIsToldHowManyItLost) {
  EventHub hub;
  uint64_t published = 0;
  const auto publish = [&](size_t count) {
    for (v1::Event event; count > 0; --count) {
      event.set_generation(published++);
      hub.Publish(event);
    }
  };
  publish(1);
  uint64_t next = 0, dropped = 0;
  const absl::Status status = hub.Read(true, -1, [&](const v1::Event& event) {
    if (event.kind() == v1::Event::KIND_DROPPED) {
      dropped += event.dropped();
      next += event.dropped();
      return true;
    }
    EXPECT_EQ(event.generation(), next);
    if (next++ == 0) publish(EventHub::kCapacity + 100);
    return next < published;
  });
  EXPECT_TRUE(status.ok());
  EXPECT_EQ(dropped, 100);
}

}  // namespace
}  // namespace kvmsbx
