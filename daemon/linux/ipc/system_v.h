// System V shared memory, semaphores and message queues. They belong to the sandbox, and the host's
// are never used. The arguments are those of the system calls.
#pragma once

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include <span>
#include <string>

#include "daemon/linux/memory/guest_ptr.h"
#include "daemon/linux/time/time.h"

namespace kvmsbx {

class Task;

namespace ipc {

Result<int> GetSegment(Task& task, key_t key, size_t size, int flags);
Result<GuestAddr> AttachSegment(Task& task, int id, GuestAddr address, int flags);
Result<> DetachSegment(Task& task, GuestAddr address);
Result<int> ControlSegment(Task& task, int id, int command, GuestPtr<shmid_ds> buffer);

Result<int> GetSemaphores(Task& task, key_t key, int count, int flags);
Result<> OperateSemaphores(Task& task, int id, std::span<const sembuf> operations,
                           Deadline deadline);
Result<int> ControlSemaphores(Task& task, int id, int number, int command, uint64_t argument);

Result<int> GetMessageQueue(Task& task, key_t key, int flags);
Result<> SendMessage(Task& task, int id, GuestPtr<long> message, long size, int flags);
Result<size_t> ReceiveMessage(Task& task, int id, GuestPtr<long> message, long size, long type,
                              int flags);
Result<int> ControlMessageQueue(Task& task, int id, int command, GuestPtr<msqid_ds> buffer);

// The files of /proc/sysvipc.
std::string ListSegments();
std::string ListSemaphores();
std::string ListMessageQueues();

}  // namespace ipc
}  // namespace kvmsbx
