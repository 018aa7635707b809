// The files of /proc/PID that describe a process's memory.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/procfs/process_text.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kKibibyte = 1024;

struct Sizes {
  uint64_t data = 0, stack = 0, code = 0, library = 0;
};

Sizes SizesOf(const AddressSpace& space) {
  const ProgramLayout& layout = space.layout();
  Sizes sizes;
  for (const Mapping& mapping : space.Mappings()) {
    if (mapping.grows_down) {
      sizes.stack += mapping.size();
    } else if (mapping.protection & PROT_WRITE) {
      if (!mapping.shared) sizes.data += mapping.size();
    } else if (mapping.protection & PROT_EXEC) {
      const bool program = mapping.start < layout.code_end && mapping.end > layout.code_start;
      (program ? sizes.code : sizes.library) += mapping.size();
    }
  }
  return sizes;
}

struct MappingName {
  FileId id;
  std::string text;
};

MappingName NameOf(Task& reader, const Mapping& mapping) {
  if (mapping.file) {
    return {FileId::Of(mapping.file->Stat(reader).value_or({})),
            absl::StrReplaceAll(NameFor(reader, *mapping.file), {{"\n", "\\012"}})};
  }
  return {{}, mapping.shared && !*mapping.label ? "/dev/zero (deleted)" : mapping.label};
}

void AppendMapping(std::string& text, const Mapping& mapping, const MappingName& name) {
  constexpr int kNameColumn = 72;
  const int protection = mapping.protection;
  const std::string line =
      absl::StrFormat("%08x-%08x %c%c%c%c %08x %02x:%02x %u ", mapping.start, mapping.end,
                      protection & PROT_READ ? 'r' : '-', protection & PROT_WRITE ? 'w' : '-',
                      protection & PROT_EXEC ? 'x' : '-', mapping.shared ? 's' : 'p',
                      mapping.file || mapping.shared ? mapping.offset : 0, major(name.id.device),
                      minor(name.id.device), name.id.inode);
  text += name.text.empty() ? line : absl::StrFormat("%-*s %s", kNameColumn, line, name.text);
  text += '\n';
}

void AppendSize(std::string& text, const char* label, uint64_t bytes) {
  absl::StrAppendFormat(&text, "%-16s%8u kB\n", label, bytes / kKibibyte);
}

// Sharing is not known page by page: anonymous pages count as private, and those of files as clean.
void AppendUsage(std::string& text, const MemoryUsage& usage) {
  const uint64_t resident = usage.anonymous_bytes + usage.file_bytes;
  AppendSize(text, "Rss:", resident);
  AppendSize(text, "Pss:", resident);
  AppendSize(text, "Shared_Clean:", usage.file_bytes);
  AppendSize(text, "Shared_Dirty:", 0);
  AppendSize(text, "Private_Clean:", 0);
  AppendSize(text, "Private_Dirty:", usage.anonymous_bytes);
  AppendSize(text, "Referenced:", resident);
  AppendSize(text, "Anonymous:", usage.anonymous_bytes);
  for (const char* none : {"LazyFree:", "AnonHugePages:", "Swap:", "SwapPss:"}) {
    AppendSize(text, none, 0);
  }
  AppendSize(text, "Locked:", usage.locked_bytes);
}

void AppendDetails(std::string& text, const AddressSpace& space, const Mapping& mapping) {
  AppendSize(text, "Size:", mapping.size());
  AppendSize(text, "KernelPageSize:", kPageSize);
  AppendSize(text, "MMUPageSize:", kPageSize);
  AppendUsage(text, space.Usage(mapping.start, mapping.end));
  const std::pair<const char*, bool> flags[] = {{"rd ", mapping.protection & PROT_READ},
                                                {"wr ", mapping.protection & PROT_WRITE},
                                                {"ex ", mapping.protection & PROT_EXEC},
                                                {"sh ", mapping.shared},
                                                {"mr ", mapping.max_protection & PROT_READ},
                                                {"mw ", mapping.max_protection & PROT_WRITE},
                                                {"me ", mapping.max_protection & PROT_EXEC},
                                                {"gd ", mapping.grows_down},
                                                {"lo ", mapping.locked},
                                                {"dc ", mapping.dont_fork},
                                                {"wf ", mapping.wipe_on_fork},
                                                {"nh ", mapping.no_huge_pages}};
  text += "VmFlags: ";
  for (const auto& [name, set] : flags) text += set ? name : "";
  text += '\n';
}

Result<std::string> ListMappings(Task& reader, const Subject& subject, bool detailed) {
  std::string text;
  const std::shared_ptr<AddressSpace> space = TRY(subject.Inspect(reader)).space;
  if (!space) return text;
  std::shared_ptr<File> named;
  MappingName name;
  for (const Mapping& mapping : space->Mappings()) {
    if (!mapping.file || mapping.file != named) name = NameOf(reader, mapping);
    named = mapping.file;
    AppendMapping(text, mapping, name);
    if (detailed) AppendDetails(text, *space, mapping);
  }
  return text;
}

// Empty if the program has unmapped it.
std::string ReadRange(AddressSpace& space, GuestAddr start, GuestAddr end) {
  std::string bytes(end - start, '\0');
  return space.ReadBytes(start, bytes.data(), bytes.size()).ok() ? bytes : "";
}

}  // namespace

Result<std::string> MapsText(Task& reader, const Subject& subject) {
  return ListMappings(reader, subject, false);
}

Result<std::string> SmapsText(Task& reader, const Subject& subject) {
  return ListMappings(reader, subject, true);
}

Result<std::string> SmapsRollupText(Task& reader, const Subject& subject) {
  const std::shared_ptr<AddressSpace> space = TRY(subject.Inspect(reader)).space;
  const std::vector<Mapping> mappings = space ? space->Mappings() : std::vector<Mapping>();
  if (mappings.empty()) return Errno{ESRCH};
  std::string text;
  AppendMapping(text, {.start = mappings.front().start, .end = mappings.back().end},
                {.text = "[rollup]"});
  AppendUsage(text, space->Usage());
  return text;
}

Result<std::string> StatmText(Task& reader, const Subject& subject) {
  const std::shared_ptr<AddressSpace> space = TRY(subject.Resources(reader)).space;
  const MemoryUsage usage = space ? space->Usage() : MemoryUsage{};
  const Sizes sizes = space ? SizesOf(*space) : Sizes{};
  return absl::StrFormat("%u %u %u %u 0 %u 0\n", usage.mapped_bytes / kPageSize,
                         (usage.anonymous_bytes + usage.file_bytes) / kPageSize,
                         usage.file_bytes / kPageSize, sizes.code / kPageSize,
                         (sizes.data + sizes.stack) / kPageSize);
}

std::string MemoryStatus(const AddressSpace& space, uint64_t peak_resident_bytes) {
  const MemoryUsage usage = space.Usage();
  const Sizes sizes = SizesOf(space);
  const uint64_t resident = usage.anonymous_bytes + usage.file_bytes;
  const std::pair<const char*, uint64_t> lines[] = {
      {"VmPeak", usage.mapped_bytes},
      {"VmSize", usage.mapped_bytes},
      {"VmLck", usage.locked_bytes},
      {"VmPin", 0},
      {"VmHWM", std::max(resident, peak_resident_bytes)},
      {"VmRSS", resident},
      {"RssAnon", usage.anonymous_bytes},
      {"RssFile", usage.file_bytes},
      {"RssShmem", 0},
      {"VmData", sizes.data},
      {"VmStk", sizes.stack},
      {"VmExe", sizes.code},
      {"VmLib", sizes.library},
      {"VmSwap", 0}};
  std::string text;
  for (const auto& [label, bytes] : lines) {
    absl::StrAppendFormat(&text, "%s:\t%8u kB\n", label, bytes / kKibibyte);
  }
  return text;
}

Result<std::string> CmdlineText(Task& reader, const Subject& subject) {
  const std::shared_ptr<AddressSpace> space = TRY(subject.Resources(reader)).space;
  if (!space) return subject.pid() == 1 ? std::string("init") + '\0' : "";
  const ProgramLayout& layout = space->layout();
  std::string text = ReadRange(*space, layout.args_start, layout.args_end);
  if (text.empty() || text.back() == '\0') return text;
  // The program has written a title over its arguments, and on into its environment.
  text += ReadRange(*space, layout.env_start, layout.env_end);
  const size_t end = text.find('\0');
  return text.substr(0, end == std::string::npos ? end : end + 1);
}

Result<std::string> EnvironText(Task& reader, const Subject& subject) {
  const std::shared_ptr<AddressSpace> space = TRY(subject.Inspect(reader)).space;
  return space ? ReadRange(*space, space->layout().env_start, space->layout().env_end) : "";
}

Result<std::string> AuxvText(Task& reader, const Subject& subject) {
  const std::shared_ptr<AddressSpace> space = TRY(subject.Inspect(reader)).space;
  if (!space) return "";
  const std::vector<uint64_t>& auxv = space->layout().auxv;
  return std::string(reinterpret_cast<const char*>(auxv.data()), auxv.size() * sizeof(uint64_t));
}

}  // namespace kvmsbx
