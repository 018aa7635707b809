#include "daemon/linux/exec/loader.h"

#include <asm/hwcap2.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/random.h>

#include <algorithm>

#include "daemon/linux/exec/elf_image.h"
#include "daemon/linux/fs/fd_table.h"
#include "daemon/linux/fs/vfs.h"
#include "daemon/linux/kernel.h"
#include "daemon/linux/machine.h"
#include "daemon/linux/memory/address_space.h"
#include "daemon/linux/signal/frame.h"
#include "daemon/linux/time/ticks.h"

namespace kvmsbx {
namespace {

constexpr uint64_t kMebibyte = 1 << 20, kGibibyte = 1 << 30;
constexpr int kMaxScriptDepth = 5;
constexpr size_t kScriptLineSize = 256, kMaxNameSize = 15;
constexpr GuestAddr kProgramBase = 0x5555'5555'4000;
constexpr uint64_t kInitialStack = 128 << 10;

// Random offsets, over the same ranges as Linux's.
struct Randomness {
  uint64_t stack, mappings, program, heap;
  std::array<char, 16> for_program;

  static uint64_t Pages(uint64_t bits, uint64_t range) { return PageFloor(bits % range); }
};

// If the file starts with #!, returns the interpreter and its optional argument.
Result<std::vector<std::string>> ReadScriptLine(File& file, std::string& why) {
  std::string line(kScriptLineSize, '\0');
  TRY(HostResult(pread(TRY(file.Mappable()).host_fd, line.data(), line.size(), 0)));
  if (!line.starts_with("#!")) return std::vector<std::string>();
  const size_t end = line.find_first_of(std::string_view("\n\0", 2));
  line = line.substr(2, std::min(end, kScriptLineSize - 1) - 2);
  line.erase(0, line.find_first_not_of(" \t"));
  const size_t gap = line.find_first_of(" \t");
  if (line.empty() || (end == std::string::npos && gap == std::string::npos)) {
    why = "its #! line names no interpreter that fits";
    return Errno{ENOEXEC};
  }
  line.erase(line.find_last_not_of(" \t") + 1);
  std::vector<std::string> words = {line.substr(0, gap)};
  if (gap < line.size()) words.push_back(line.substr(line.find_first_not_of(" \t", gap)));
  return words;
}

Result<std::shared_ptr<File>> OpenInterpreter(Task& task, const std::string& path,
                                              std::string& why) {
  Result<std::shared_ptr<File>> file = OpenExecutable(task, AT_FDCWD, path, 0);
  if (file.ok()) return file;
  why = path.ends_with('\r')
            ? "its #! line ends in a carriage return (save it with Unix line endings)"
            : "its interpreter " + path + (file.Is(ENOENT) ? " is missing" : " cannot be executed");
  return file;
}

// Follows #! lines to an ELF file, and changes the arguments on the way.
Result<std::shared_ptr<File>> FindProgram(Task& task, ExecRequest& request, std::string name,
                                          std::string& why) {
  std::shared_ptr<File> file =
      TRY(OpenExecutable(task, request.dirfd, request.path, request.at_flags));
  for (int depth = 0;; ++depth) {
    std::vector<std::string> words = TRY(ReadScriptLine(*file, why));
    if (words.empty()) return file;
    if (depth == kMaxScriptDepth) return Errno{ELOOP};
    // The interpreter could not open a script by an fd that exec is about to close.
    if (name != request.path && depth == 0 && TRY(task.files().GetCloseOnExec(request.dirfd))) {
      return Errno{ENOENT};
    }
    request.arguments[0] = std::exchange(name, words[0]);
    request.arguments.insert(request.arguments.begin(), words.begin(), words.end());
    file = TRY(OpenInterpreter(task, name, why));
  }
}

void DescribeSegments(const ElfImage& image, GuestAddr bias, ProgramLayout& layout) {
  layout.code_start = vcpu::kUserTop;
  for (const Elf64_Phdr& segment : image.segments()) {
    const GuestAddr start = bias + segment.p_vaddr;
    if ((segment.p_flags & PF_X) != 0) {
      layout.code_start = std::min(layout.code_start, start);
      layout.code_end = std::max(layout.code_end, start + segment.p_filesz);
    }
    layout.data_start = std::max(layout.data_start, start);
    layout.data_end = std::max(layout.data_end, start + segment.p_filesz);
    layout.heap_start = std::max(layout.heap_start, PageCeil(start + segment.p_memsz));
  }
}

// Lays out the strings, the auxiliary vector and the pointers to them below `top`.
Result<> BuildStack(AddressSpace& space, GuestAddr top, int protection, const ExecRequest& request,
                    const std::string& name, const Randomness& random, ProgramLayout& layout) {
  std::string strings(random.for_program.data(), random.for_program.size());
  const auto add = [&strings](const std::string& text) {
    strings.append(text.c_str(), text.size() + 1);
    return strings.size() - text.size() - 1;
  };
  const size_t platform = add("x86_64");
  std::vector<uint64_t> words = {request.arguments.size()};
  for (const std::string& argument : request.arguments) words.push_back(add(argument));
  const size_t arguments_end = strings.size();
  words.push_back(0);
  for (const std::string& variable : request.environment) words.push_back(add(variable));
  words.push_back(0);
  const size_t program_name = add(name);

  const GuestAddr base = top - sizeof(uint64_t) - strings.size();
  for (uint64_t& word : std::span(words).subspan(1)) word += word != 0 ? base : 0;
  layout.args_start = words[1];
  layout.args_end = layout.env_start = base + arguments_end;
  layout.env_end = base + program_name;
  layout.auxv.insert(layout.auxv.end(), {AT_RANDOM, base, AT_EXECFN, base + program_name,
                                         AT_PLATFORM, base + platform, AT_NULL, 0});
  words.insert(words.end(), layout.auxv.begin(), layout.auxv.end());
  layout.stack_start = (base - words.size() * sizeof(uint64_t)) & ~GuestAddr{15};

  const GuestAddr bottom = PageFloor(layout.stack_start) - kInitialStack;
  TRY(space.Map({.address = bottom,
                 .size = top - bottom,
                 .protection = protection,
                 .flags = MAP_PRIVATE | MAP_FIXED_NOREPLACE | MAP_GROWSDOWN,
                 .label = "[stack]"}));
  TRY(space.WriteBytes(base, strings.data(), strings.size()));
  return space.WriteArray(GuestPtr<uint64_t>(layout.stack_start), std::span(words));
}

Randomness Draw(Task& task) {
  Randomness random = {};
  if (getrandom(&random, sizeof random, 0) != sizeof random) abort();
  absl::MutexLock lock(&tasks_mutex);
  if ((task.tuning.personality & ADDR_NO_RANDOMIZE) != 0)
    return {.for_program = random.for_program};
  return random;
}

// The name by which the new program knows its file.
std::string NameOf(const ExecRequest& request) {
  if (request.dirfd == AT_FDCWD || request.path.starts_with('/')) return request.path;
  return "/dev/fd/" + std::to_string(request.dirfd) + (request.path.empty() ? "" : "/") +
         request.path;
}

Credentials CredentialsAfterExec(Task& task) {
  absl::MutexLock lock(&tasks_mutex);
  return task.credentials().AfterExec(task.no_new_privileges);
}

}  // namespace

size_t ArgumentLimit(const Task& task) {
  return std::clamp<rlim_t>(task.process().Limit(RLIMIT_STACK) / 4, 32 * kPageSize, 6 * kMebibyte);
}

Result<LoadedProgram> LoadProgram(Task& task, ExecRequest request, std::string& why) {
  if (request.arguments.empty()) request.arguments.emplace_back();
  const std::string name = NameOf(request);
  ProgramLayout layout = {.executable = TRY(FindProgram(task, request, name, why))};
  const ElfImage image = TRY(ElfImage::Read(layout.executable, why));
  std::optional<ElfImage> interpreter;
  if (!image.interpreter().empty()) {
    Result<ElfImage> read =
        ElfImage::Read(TRY(OpenInterpreter(task, image.interpreter(), why)), why);
    if (!read.ok()) why = "its interpreter " + image.interpreter() + " cannot be used: " + why;
    if (!read.ok()) return Errno{ELIBBAD};
    interpreter = *std::move(read);
  }

  Machine& machine = task.kernel().machine();
  const Randomness random = Draw(task);
  const rlim_t stack_limit = task.process().Limit(RLIMIT_STACK);
  const GuestAddr stack_top = vcpu::kUserTop - Randomness::Pages(random.stack, 16 * kGibibyte);
  const GuestAddr map_top = stack_top -
                            PageFloor(std::clamp(stack_limit, 127 * kMebibyte, 1024 * kGibibyte)) -
                            kMebibyte - Randomness::Pages(random.mappings, 1024 * kGibibyte);
  LoadedProgram program = {.space = TRY(AddressSpace::Create(machine, map_top)),
                           .name = name.substr(name.rfind('/') + 1, kMaxNameSize),
                           .credentials = CredentialsAfterExec(task)};
  AddressSpace& space = *program.space;
  space.stack_limit = stack_limit;

  // A program that loads itself may be a loader about to map another, so it keeps out of the way.
  const GuestAddr base = (kProgramBase + random.program % (1024 * kGibibyte)) & -vcpu::kBlockBytes;
  const GuestAddr bias = TRY(image.Map(space, interpreter ? base : 0));
  const GuestAddr interpreter_bias = interpreter ? TRY(interpreter->Map(space, 0)) : 0;
  program.entry = interpreter ? interpreter_bias + interpreter->header().e_entry
                              : bias + image.header().e_entry;
  DescribeSegments(image, bias, layout);
  if (!interpreter && image.header().e_type == ET_DYN) layout.heap_start = base;
  layout.heap_start += Randomness::Pages(random.heap, 32 * kMebibyte);

  const GuestAddr vdso = TRY(space.Map({.size = vcpu::SystemArea::vdso().size(),
                                        .protection = PROT_READ | PROT_EXEC,
                                        .flags = MAP_PRIVATE,
                                        .source = {.host_fd = machine.vdso_fd()},
                                        .label = "[vdso]"}));
  const vcpu::CpuFeatures& features = machine.vm().features();
  const Credentials& ids = program.credentials;
  // clang-format off
  layout.auxv = {
      AT_SYSINFO_EHDR, vdso,
      AT_MINSIGSTKSZ, SignalFrameSize(task),
      AT_HWCAP, features.basic_features,
      AT_HWCAP2, features.has_fsgsbase ? HWCAP2_FSGSBASE : 0,
      AT_PAGESZ, kPageSize,
      AT_CLKTCK, kTicksPerSecond,
      AT_PHDR, bias + image.program_headers(),
      AT_PHENT, sizeof(Elf64_Phdr),
      AT_PHNUM, image.header().e_phnum,
      AT_BASE, interpreter_bias,
      AT_FLAGS, 0,
      AT_ENTRY, bias + image.header().e_entry,
      AT_UID, ids.uid.real,
      AT_EUID, ids.uid.effective,
      AT_GID, ids.gid.real,
      AT_EGID, ids.gid.effective,
      AT_SECURE, ids.uid.real != ids.uid.effective || ids.gid.real != ids.gid.effective};
  // clang-format on
  TRY(BuildStack(space, stack_top,
                 PROT_READ | PROT_WRITE | (image.wants_executable_stack() ? PROT_EXEC : 0), request,
                 name, random, layout));
  program.stack_pointer = layout.stack_start;
  space.SetLayout(std::move(layout));
  return program;
}

}  // namespace kvmsbx
