#include <climits>

#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/ipc/posix_queue.h"
#include "daemon/linux/ipc/system_v.h"
#include "daemon/linux/syscalls/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx {
namespace {

using ipc::QueueFile;

template <typename T>
Result<std::optional<T>> ReadIfGiven(Task& task, GuestPtr<T> from) {
  if (!from) return std::nullopt;
  return TRY(task.memory().Read(from));
}

Result<> SemTimedOp(Task& task, int id, GuestPtr<sembuf> operations, unsigned count,
                    GuestPtr<timespec> timeout) {
  const std::optional<timespec> limit = TRY(ReadIfGiven(task, timeout));
  if (count > ipc::kSemOpm) return Errno{E2BIG};
  if (count == 0) return Errno{EINVAL};
  const std::vector<sembuf> copy = TRY(task.memory().ReadArray(operations, count));
  const Deadline deadline = limit ? task.DeadlineAfter(TRY(ToNanos(*limit))) : Deadline{};
  return ipc::OperateSemaphores(task, id, copy, deadline);
}

Result<> SemOp(Task& task, int id, GuestPtr<sembuf> operations, unsigned count) {
  return SemTimedOp(task, id, operations, count, {});
}

Result<std::shared_ptr<QueueFile>> GetQueue(Task& task, int fd) {
  return task.files().GetAs<QueueFile>(fd, EBADF);
}

Result<Deadline> ReadDeadline(Task& task, GuestPtr<timespec> time) {
  if (!time) return Deadline{};
  return Deadline::At(CLOCK_REALTIME, TRY(ToNanos(TRY(task.memory().Read(time)))));
}

Result<int> MqOpen(Task& task, GuestPtr<char> name, int flags, mode_t mode,
                   GuestPtr<mq_attr> attributes) {
  const std::optional<mq_attr> shape = TRY(ReadIfGiven(task, attributes));
  const std::string text = TRY(task.memory().ReadString(name, PATH_MAX));
  FdTable::Reservation slot = TRY(task.files().Reserve(task));
  return slot.Install(TRY(QueueFile::Open(task, text, flags, mode, shape)), true);
}

Result<> MqUnlink(Task& task, GuestPtr<char> name) {
  return QueueFile::Unlink(task, TRY(task.memory().ReadString(name, PATH_MAX)));
}

Result<> MqTimedSend(Task& task, int fd, GuestAddr text, size_t size, unsigned priority,
                     GuestPtr<timespec> time) {
  const Deadline deadline = TRY(ReadDeadline(task, time));
  if (priority >= MQ_PRIO_MAX) return Errno{EINVAL};
  const auto queue = TRY(GetQueue(task, fd));
  if (!queue->writable()) return Errno{EBADF};
  if (size > static_cast<size_t>(queue->Attributes().mq_msgsize)) return Errno{EMSGSIZE};
  QueueFile::Message message = {std::string(size, '\0'), priority};
  TRY(task.memory().ReadBytes(text, message.text.data(), size));
  return queue->Send(task, std::move(message), deadline);
}

Result<size_t> MqTimedReceive(Task& task, int fd, GuestAddr text, size_t room,
                              GuestPtr<unsigned> priority, GuestPtr<timespec> time) {
  const Deadline deadline = TRY(ReadDeadline(task, time));
  const auto queue = TRY(GetQueue(task, fd));
  if (!queue->readable()) return Errno{EBADF};
  if (room < static_cast<size_t>(queue->Attributes().mq_msgsize)) return Errno{EMSGSIZE};
  const QueueFile::Message message = TRY(queue->Receive(task, deadline));
  TRY(task.memory().WriteIfWanted(priority, message.priority));
  TRY(task.memory().WriteBytes(text, message.text.data(), message.text.size()));
  return message.text.size();
}

Result<> MqNotify(Task& task, int fd, GuestPtr<sigevent> request) {
  const std::optional<sigevent> event = TRY(ReadIfGiven(task, request));
  if (event && event->sigev_notify != SIGEV_NONE && event->sigev_notify != SIGEV_THREAD) {
    const bool valid = event->sigev_notify == SIGEV_SIGNAL && event->sigev_signo >= 0 &&
                       event->sigev_signo <= kMaxSignal;
    if (!valid) return Errno{EINVAL};
  }
  return TRY(GetQueue(task, fd))->Notify(task, event);
}

Result<> MqGetSetAttr(Task& task, int fd, GuestPtr<mq_attr> update, GuestPtr<mq_attr> old) {
  const std::optional<mq_attr> wanted = TRY(ReadIfGiven(task, update));
  if (wanted && (wanted->mq_flags & ~O_NONBLOCK)) return Errno{EINVAL};
  const auto queue = TRY(GetQueue(task, fd));
  const mq_attr before = queue->Attributes();
  if (wanted) {
    TRY(queue->SetFlags((queue->flags() & ~O_NONBLOCK) | static_cast<int>(wanted->mq_flags)));
  }
  return task.memory().WriteIfWanted(old, before);
}

const SyscallFamily kFamily(
    "System V and POSIX IPC",
    {
        SYSCALL(shmget, ipc::GetSegment).Partial("no SHM_HUGETLB"),
        SYSCALL(shmat, ipc::AttachSegment),
        SYSCALL(shmdt, ipc::DetachSegment),
        SYSCALL(shmctl, ipc::ControlSegment).Partial("SHM_LOCK does not stop the host's swapping"),
        SYSCALL(semget, ipc::GetSemaphores),
        SYSCALL(semop, SemOp),
        SYSCALL(semtimedop, SemTimedOp),
        SYSCALL(semctl, ipc::ControlSemaphores),
        SYSCALL(msgget, ipc::GetMessageQueue),
        SYSCALL(msgsnd, ipc::SendMessage),
        SYSCALL(msgrcv, ipc::ReceiveMessage),
        SYSCALL(msgctl, ipc::ControlMessageQueue),
        SYSCALL(mq_open, MqOpen).Partial("queues do not appear in /dev/mqueue"),
        SYSCALL(mq_unlink, MqUnlink),
        SYSCALL(mq_timedsend, MqTimedSend),
        SYSCALL(mq_timedreceive, MqTimedReceive),
        SYSCALL(mq_notify, MqNotify),
        SYSCALL(mq_getsetattr, MqGetSetAttr),
    });

}  // namespace
}  // namespace kvmsbx
