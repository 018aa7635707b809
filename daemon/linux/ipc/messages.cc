// System V message queues.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <climits>
#include <list>

#include "daemon/linux/ipc/limits.h"
#include "daemon/linux/ipc/system_v.h"
#include "daemon/linux/ipc/table.h"
#include "daemon/linux/task/task.h"

namespace kvmsbx::ipc {
namespace {

struct Message {
  long type = 0;
  std::string text;
};

struct Queue : Object {
  std::list<Message>::iterator Select(long type, int flags);

  msqid_ds status = {.msg_qbytes = kMsgMnb};
  std::list<Message> messages;
  bool removed = false;
  WaitQueue changes;
};

struct Queues {
  Table<Queue> table{kMsgMni};
  size_t message_count = 0;
  size_t text_bytes = 0;
};

Queues& queues() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  static Queues& all = *new Queues;
  return all;
}

std::list<Message>::iterator Queue::Select(long type, int flags) {
  if (flags & MSG_COPY) {
    const bool present = static_cast<size_t>(type) < messages.size();
    return present ? std::next(messages.begin(), type) : messages.end();
  }
  if (type >= 0) {
    return std::find_if(messages.begin(), messages.end(), [&](const Message& message) {
      return type == 0 || (message.type == type) != ((flags & MSG_EXCEPT) != 0);
    });
  }
  const auto lowest =
      std::min_element(messages.begin(), messages.end(),
                       [](const auto& a, const auto& b) { return a.type < b.type; });
  return lowest != messages.end() && -lowest->type >= type ? lowest : messages.end();
}

// Calls `attempt` on the queue until it gives something other than `busy`.
Result<> WithQueue(Task& task, int id, int access, int flags, int busy,
                   absl::FunctionRef<Result<>(Queue&, Queues&)> attempt) {
  std::shared_ptr<Queue> queue;
  {
    absl::MutexLock lock(&mutex);
    queue = TRY(queues().table.Find(id));
  }
  Result<> result;
  const Result<> waited = task.WaitUntil(queue->changes, [&] {
    absl::MutexLock lock(&mutex);
    result = queue->removed ? Errno{EIDRM} : queue->Check(task.credentials(), access);
    if (result.ok()) result = attempt(*queue, queues());
    if (result.ok()) queue->changes.NotifyAll();
    return !result.Is(busy) || (flags & IPC_NOWAIT);
  });
  return waited.ok() ? result : NotRestartable(waited.error());
}

Result<int> WriteInfo(Task& task, int command, GuestPtr<msginfo> out)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  constexpr int kSegmentBytes = 16;
  const Queues& all = queues();
  const bool usage = command == MSG_INFO;
  TRY(task.memory().Write(out, {.msgpool = usage ? all.table.size() : kMsgMni * (kMsgMnb / 1024),
                                .msgmap = usage ? static_cast<int>(all.message_count) : kMsgMnb,
                                .msgmax = kMsgMax,
                                .msgmnb = kMsgMnb,
                                .msgmni = kMsgMni,
                                .msgssz = kSegmentBytes,
                                .msgtql = usage ? static_cast<int>(all.text_bytes) : kMsgMnb,
                                .msgseg = USHRT_MAX}));
  return all.table.highest_index();
}

}  // namespace

Result<int> GetMessageQueue(Task& task, key_t key, int flags) {
  absl::MutexLock lock(&mutex);
  return queues().table.Get(
      task.credentials(), key, flags, [](const Object&) { return true; },
      []() -> Result<std::shared_ptr<Object>> { return std::make_shared<Queue>(); });
}

Result<> SendMessage(Task& task, int id, GuestPtr<long> from, long size, int flags) {
  Message message = {TRY(task.memory().Read(from))};
  if (size < 0 || size > kMsgMax || message.type < 1) return Errno{EINVAL};
  const auto bytes = static_cast<size_t>(size);
  message.text.resize(bytes);
  TRY(task.memory().ReadBytes((from + 1).address(), message.text.data(), bytes));
  return WithQueue(task, id, kWrite, flags, EAGAIN, [&](Queue& queue, Queues& all) -> Result<> {
    msqid_ds& status = queue.status;
    if (status.msg_cbytes + bytes > status.msg_qbytes || status.msg_qnum >= status.msg_qbytes) {
      return Errno{EAGAIN};
    }
    if (all.text_bytes + all.message_count * kMessageOverheadBytes > kMaxQueuedBytes) {
      return Errno{ENOMEM};
    }
    queue.messages.push_back(std::move(message));
    ++status.msg_qnum;
    ++all.message_count;
    status.msg_cbytes += bytes;
    all.text_bytes += bytes;
    status.msg_lspid = task.pid();
    status.msg_stime = Now();
    return {};
  });
}

Result<size_t> ReceiveMessage(Task& task, int id, GuestPtr<long> to, long size, long type,
                              int flags) {
  const bool bad_copy = (flags & MSG_COPY) && ((flags & MSG_EXCEPT) || !(flags & IPC_NOWAIT));
  if (size < 0 || bad_copy) return Errno{EINVAL};
  const auto room = static_cast<size_t>(size);
  Message message;
  TRY(WithQueue(task, id, kRead, flags, ENOMSG, [&](Queue& queue, Queues& all) -> Result<> {
    const auto found = queue.Select(type, flags);
    if (found == queue.messages.end()) return Errno{ENOMSG};
    const size_t bytes = found->text.size();
    if (bytes > room && !(flags & MSG_NOERROR)) return Errno{E2BIG};
    if (flags & MSG_COPY) {
      message = *found;
      return {};
    }
    message = std::move(*found);
    queue.messages.erase(found);
    --queue.status.msg_qnum;
    --all.message_count;
    queue.status.msg_cbytes -= bytes;
    all.text_bytes -= bytes;
    queue.status.msg_lrpid = task.pid();
    queue.status.msg_rtime = Now();
    return {};
  }));
  const size_t fits = std::min(room, message.text.size());
  TRY(task.memory().Write(to, message.type));
  TRY(task.memory().WriteBytes((to + 1).address(), message.text.data(), fits));
  return fits;
}

Result<int> ControlMessageQueue(Task& task, int id, int command, GuestPtr<msqid_ds> buffer) {
  if (id < 0) return Errno{EINVAL};
  const Credentials& caller = task.credentials();
  absl::MutexLock lock(&mutex);
  Queues& all = queues();
  switch (command) {
    case IPC_INFO:
    case MSG_INFO:
      return WriteInfo(task, command, buffer.As<msginfo>());
    case MSG_STAT:
    case MSG_STAT_ANY:
      id = TRY(all.table.IdAt(id));
      [[fallthrough]];
    case IPC_STAT: {
      const auto queue = TRY(all.table.Find(id, caller, command == MSG_STAT_ANY ? 0 : kRead));
      queue->status.msg_perm = queue->permissions;
      queue->status.msg_ctime = queue->change_time;
      TRY(task.memory().Write(buffer, queue->status));
      return command == IPC_STAT ? 0 : id;
    }
    case IPC_SET: {
      const msqid_ds wanted = TRY(task.memory().Read(buffer));
      const auto queue = TRY(all.table.FindOwned(id, caller, CAP_SYS_ADMIN));
      if (wanted.msg_qbytes > kMsgMnb && !caller.Can(CAP_SYS_RESOURCE)) return Errno{EPERM};
      TRY(queue->SetPermissions(wanted.msg_perm));
      queue->status.msg_qbytes = wanted.msg_qbytes;
      queue->changes.NotifyAll();
      return 0;
    }
    case IPC_RMID: {
      const auto queue = TRY(all.table.FindOwned(id, caller, CAP_SYS_ADMIN));
      all.message_count -= queue->status.msg_qnum;
      all.text_bytes -= queue->status.msg_cbytes;
      all.table.Remove(*queue);
      queue->removed = true;
      queue->changes.NotifyAll();
      return 0;
    }
    default:
      return Errno{EINVAL};
  }
}

std::string ListMessageQueues() {
  std::string text =
      "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid"
      "      stime      rtime      ctime\n";
  absl::MutexLock lock(&mutex);
  queues().table.ForEach([&](Queue& queue) {
    const ipc_perm& owner = queue.permissions;
    const msqid_ds& status = queue.status;
    absl::StrAppendFormat(&text,
                          "%10d %10d  %4o  %10u %10u %5u %5u %5u %5u %5u %5u %10u %10u %10u\n",
                          owner.__key, queue.id, owner.mode, status.msg_cbytes, status.msg_qnum,
                          status.msg_lspid, status.msg_lrpid, owner.uid, owner.gid, owner.cuid,
                          owner.cgid, status.msg_stime, status.msg_rtime, queue.change_time);
  });
  return text;
}

}  // namespace kvmsbx::ipc
