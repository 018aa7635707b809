// Signal-driven I/O: F_SETOWN, F_SETSIG, O_ASYNC and F_NOTIFY.
#pragma once

#include <fcntl.h>

#include "base/result.h"

namespace kvmsbx {

class File;
class Task;

Result<> SetIoOwner(Task& task, File& file, f_owner_ex owner);
f_owner_ex GetIoOwner(const File& file);
// 0 stands for a plain SIGIO.
Result<> SetIoSignal(Task& task, File& file, int signal);
int GetIoSignal(const File& file);

// Starts or stops signals for the file's readiness. `fd` is the number that they will carry.
Result<> SetAsync(Task& task, File& file, int fd, bool enabled);
// Prepares for SendIoSignal, with the caller as the owner if there is none yet.
void ClaimIoSignals(Task& task, File& file, int fd);
// Signals the file's owner, if it has one. `code` is POLL_IN or the like.
void SendIoSignal(const File& file, int code);

// F_NOTIFY.
Result<> AskForDirectoryNotices(Task& task, File& file, int fd, unsigned mask);
// Sends now those that are due, so that a guest's own change is signalled before its call returns.
void SendDirectoryNotices();

// The file's host object has been replaced.
void RewatchForIoSignals(const File& file);
// The file is being destroyed.
void ForgetIoSignals(const File& file);

}  // namespace kvmsbx
