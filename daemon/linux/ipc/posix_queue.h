// POSIX message queues. Their names belong to the sandbox, and no file system shows them.
#pragma once

#include <mqueue.h>

#include <csignal>
#include <optional>

#include "daemon/linux/fs/file.h"

namespace kvmsbx::ipc {

struct PosixQueue;

// An open queue.
class QueueFile final : public File {
 public:
  struct Message {
    std::string text;
    unsigned priority = 0;
  };

  static Result<std::shared_ptr<QueueFile>> Open(Task& task, const std::string& name, int flags,
                                                 mode_t mode, const std::optional<mq_attr>& shape);
  static Result<> Unlink(Task& task, const std::string& name);

  QueueFile(int flags, UniqueFd readiness, std::shared_ptr<PosixQueue> queue);
  ~QueueFile() override;

  mq_attr Attributes() const;
  Result<> Send(Task& task, Message message, Deadline deadline);
  Result<Message> Receive(Task& task, Deadline deadline);
  // Without an `event`, it cancels the caller's request.
  Result<> Notify(Task& task, const std::optional<sigevent>& event);

  Result<size_t> Read(Task& task, const IoBuffer& buffer) override;
  Result<off_t> Seek(Task& task, off_t offset, int whence) override;
  Result<FileStatus> Stat(Task& task) override;
  std::string Name() const override;

 private:
  const std::shared_ptr<PosixQueue> queue_;
  std::atomic<size_t> position_ = 0;
};

}  // namespace kvmsbx::ipc
