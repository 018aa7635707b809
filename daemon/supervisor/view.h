// A sandbox's view of the file system, as mounts. A change reuses the mounts that it can.
//
//   View::Change change = TRY_STATUS(view.Prepare(rules, ...));  // nothing has changed yet
//   TRY_STATUS(monitor.Call(...change.configure..., change.fds));
//   view.Commit(std::move(change));
#pragma once

#include <memory>

#include "daemon/supervisor/mounts.h"
#include "daemon/supervisor/view_plan.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

class View {
 public:
  struct Mount {
    uint64_t id = 0;
    UniqueFd tree;
  };
  // By everything that went into making them.
  using Mounts = std::map<std::string, std::shared_ptr<const Mount>>;

  struct Change {
    FileRules::Map entries;
    Mounts mounts;
    internal::Configure configure;
    std::vector<int> fds;
    std::optional<std::vector<std::string>> proc_mounts;  // Read when first needed.
  };

  explicit View(Mounter mounter) : mounter_(mounter) {}

  absl::StatusOr<FileRules::Map> Plan(const FileRules::Map& defaults, const FileRules::Map& rules,
                                      const FileRules* ceiling) const {
    return PlanView(defaults, rules, history_, ceiling);
  }
  absl::StatusOr<Change> Prepare(FileRules::Map entries);
  void Commit(Change change);
  ViewHistory& history() { return history_; }

 private:
  absl::StatusOr<std::shared_ptr<const Mount>> MountFor(const FileRule& rule,
                                                        std::vector<std::string> masks,
                                                        Change& change);
  absl::StatusOr<std::string> PrivateSource(const FileRule& rule);

  Mounter mounter_;
  Mounts mounts_;
  uint64_t last_id_ = 0;
  // What the sandbox wrote to scratch directories, overlays and files outlives a change of policy.
  std::map<std::string, std::string> private_sources_;
  ViewHistory history_;
};

}  // namespace kvmsbx
