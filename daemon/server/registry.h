// The sandboxes that this daemon knows, by name.
#pragma once

#include <absl/synchronization/mutex.h>

#include <map>
#include <memory>
#include <set>

#include "daemon/server/warm_pool.h"
#include "proto/records.pb.h"

namespace kvmsbx {

inline internal::Annotation AnnotationOf(const internal::Start& start) {
  internal::Annotation annotation;
  annotation.ParseFromString(start.annotation());
  return annotation;
}

struct Sandbox {
  Sandbox(const internal::Start& start, std::shared_ptr<Supervisor> supervisor)
      : name(start.name()),
        detached(start.detached()),
        supervisor(std::move(supervisor)),
        policy_name(AnnotationOf(start).policy_name()),
        options(start.options()),
        fallback(AnnotationOf(start).fallback()) {}

  const std::string name;
  const bool detached;
  const std::shared_ptr<Supervisor> supervisor;

  absl::Mutex mutex;
  // The stored policy that it follows, if any.
  std::string policy_name ABSL_GUARDED_BY(mutex);
  // Of that policy, as last put in force here. 0 if unknown.
  uint64_t policy_generation ABSL_GUARDED_BY(mutex) = 0;
  v1::Policy options ABSL_GUARDED_BY(mutex);
  // The limits of options that were dropped. They stay beneath later policies, so that a change of
  // access does not also lift a timeout.
  v1::Policy fallback ABSL_GUARDED_BY(mutex);
  // For each process that a client is attached to, the streams that it no longer wants.
  std::map<uint32_t, std::set<int>> closed_outputs ABSL_GUARDED_BY(mutex);
};

class Registry {
 public:
  // Running or not.
  static constexpr size_t kMaxSandboxes = 4096;

  // Takes over the detached sandboxes that an earlier daemon left in `directory`.
  Registry(const std::string& directory, size_t warm, EventHub& events);

  // `stdio` receives the pipes of a sandbox that is not detached.
  absl::StatusOr<std::shared_ptr<Sandbox>> Start(const internal::Start& start,
                                                 std::vector<UniqueFd>& stdio);

  absl::StatusOr<std::shared_ptr<Sandbox>> Find(const std::string& name) const;
  std::vector<std::shared_ptr<Sandbox>> All() const;

  // Kills the sandbox if need be, and frees its name.
  void Forget(const Sandbox& sandbox);
  // Also dismisses its supervisor.
  void Remove(const Sandbox& sandbox);

  // Removes all, and starts no more.
  void Close();

 private:
  static std::map<std::string, std::shared_ptr<Sandbox>> Recover(const std::string& directory,
                                                                 EventHub& events);
  absl::Status Reserve(const std::string& name);
  absl::StatusOr<std::shared_ptr<Supervisor>> StartSupervisor(const internal::Start& start,
                                                              std::vector<UniqueFd>& stdio);

  EventHub& events_;
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Sandbox>> sandboxes_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> starting_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  WarmPool pool_;
};

}  // namespace kvmsbx
