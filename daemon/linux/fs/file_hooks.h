// Marks on a file that say which tables know it, so that closing most files asks none of them.
#pragma once

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class FileHooks {
 public:
  enum Hook : unsigned {
    kEpoll = 1,
    kLocks = 2,
    kSignals = 4,
    // It was handed in from outside. No rule covers it, so it gives only the access it came with.
    kAdopted = 8,
    kLease = 16,
    kListed = 32,  // In OpenFiles.
  };

  static void Set(File& file, Hook hook) { file.hooks_ |= hook; }
  static bool Has(const File& file, Hook hook) { return (file.hooks_ & hook) != 0; }
};

}  // namespace kvmsbx
