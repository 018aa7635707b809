// F_NOTIFY, the forerunner of inotify, built on the host's inotify.
#pragma once

#include "base/result.h"
#include "base/unique_fd.h"

namespace kvmsbx {

class DirectoryNotices {
 public:
  // Readable when Take() has something to look at. -1 while nothing is asked for.
  int fd() const { return inotify_.get(); }
  // Adds the DN_* events of `mask` for a host directory. With no event in it, it ends them all.
  Result<> Ask(int directory, unsigned mask);
  // Whether one of them has happened since the last call.
  bool Take();

 private:
  UniqueFd inotify_;
  unsigned mask_ = 0;
};

}  // namespace kvmsbx
