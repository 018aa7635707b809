// Every open file that has a place in the view, so that a new view can be applied to them all,
// wherever they are held: in a table, a mapping, or a message on its way.
#pragma once

#include <memory>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class View;

class OpenFiles {
 public:
  // Gives a new file its place. A file that holds the host object itself needs no `location.fd`.
  static void Add(File& file, Location location);
  static void Remove(File& file);
  // Moves each file to its place in `view`, or revokes it. No task may be inside a call.
  static void Rebind(const View& view);

 private:
  static void RebindOne(File& file, const View& view);
  static bool RebindDirectory(File& file, const std::string& path, const View& view);
  static bool RebindHostFile(File& file, const std::string& path, const FileStatus& status,
                             const View& view);
  static void Revoke(File& file, std::string directory_path);
};

// An O_PATH file.
std::shared_ptr<File> OpenPath(Location location, int flags = O_PATH);

}  // namespace kvmsbx
