// epoll. The host's does the work; the registrations are recorded so that they can be made again.
#pragma once

#include <sys/epoll.h>

#include <span>

#include "daemon/linux/fs/file.h"

namespace kvmsbx {

class Epoll : public AnonymousFile {
 public:
  explicit Epoll(UniqueFd fd) : AnonymousFile("[eventpoll]", O_RDWR, std::move(fd)) {}
  ~Epoll() override;

  static Result<std::shared_ptr<File>> Create();

  // As epoll_ctl. `fd` is the guest's number for `file`.
  Result<> Control(int operation, int fd, File& file, epoll_event event);
  // Does not wait.
  Result<size_t> Collect(std::span<epoll_event> events);
  std::string Details() const override;

  // For a file that is being destroyed.
  static void Forget(const File& file);
  // Registers `file` again after `replace` has put another host object behind it.
  static Result<> MoveRegistrations(const File& file, absl::FunctionRef<Result<>()> replace);
};

}  // namespace kvmsbx
