// The text of the files in /proc/PID.
#pragma once

#include <string>

#include "daemon/linux/procfs/subject.h"

namespace kvmsbx {

// process_status.cc
Result<std::string> StatText(Task& reader, const Subject& subject);
Result<std::string> StatusText(Task& reader, const Subject& subject);
Result<std::string> CommText(Task& reader, const Subject& subject);
Result<std::string> SchedstatText(Task& reader, const Subject& subject);
Result<std::string> LimitsText(Task& reader, const Subject& subject);

// process_memory.cc
Result<std::string> MapsText(Task& reader, const Subject& subject);
Result<std::string> SmapsText(Task& reader, const Subject& subject);
Result<std::string> SmapsRollupText(Task& reader, const Subject& subject);
Result<std::string> StatmText(Task& reader, const Subject& subject);
Result<std::string> CmdlineText(Task& reader, const Subject& subject);
Result<std::string> EnvironText(Task& reader, const Subject& subject);
Result<std::string> AuxvText(Task& reader, const Subject& subject);
// The lines of `status` about memory.
std::string MemoryStatus(const AddressSpace& space, uint64_t peak_resident_bytes);

// memory_files.cc
Result<std::shared_ptr<File>> OpenMemory(Task& reader, const Subject& subject, int flags);
Result<std::shared_ptr<File>> OpenPageMap(Task& reader, const Subject& subject, int flags);

// mounts.cc
Result<std::string> MountsText(Task& reader);
Result<std::string> MountinfoText(Task& reader);

}  // namespace kvmsbx
