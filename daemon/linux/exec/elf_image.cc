#include "daemon/linux/exec/elf_image.h"

#include <libelf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "daemon/linux/fs/file.h"
#include "daemon/linux/memory/address_space.h"
#include "vcpu/guest/abi.h"

namespace kvmsbx {
namespace {

constexpr size_t kMaxProgramHeaders = 65536 / sizeof(Elf64_Phdr);
constexpr uint64_t kMaxAlignment = uint64_t{1} << 30;

Errno Refuse(std::string& why, const char* reason) {
  why = reason;
  return Errno{ENOEXEC};
}

int ProtectionOf(const Elf64_Phdr& segment) {
  return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
         ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

Result<> CheckHeader(const Elf64_Ehdr& header, std::string& why) {
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return Refuse(why, "it is for another architecture than x86-64");
  }
  if (header.e_type != ET_EXEC && header.e_type != ET_DYN) {
    return Refuse(why, "it is an ELF file but not a program");
  }
  // With extended numbering, the file would decide how much libelf allocates.
  if (header.e_phentsize != sizeof(Elf64_Phdr) || header.e_phnum == 0 ||
      header.e_phnum > kMaxProgramHeaders || (header.e_shnum == 0 && header.e_shoff != 0)) {
    return Refuse(why, "its ELF header is malformed");
  }
  return {};
}

}  // namespace

Result<ElfImage> ElfImage::Read(std::shared_ptr<File> file, std::string& why) {
  ElfImage image;
  image.source_ = TRY(file->Mappable());
  image.file_ = std::move(file);
  const int fd = image.source_.host_fd;
  struct stat status;
  TRY(HostResult(fstat(fd, &status)));

  const ssize_t got = pread(fd, &image.header_, sizeof image.header_, 0);
  if (got < SELFMAG || std::memcmp(image.header_.e_ident, ELFMAG, SELFMAG) != 0) {
    return Refuse(why, "it is neither an ELF program nor a script that starts with #!");
  }
  if (got != sizeof image.header_) return Refuse(why, "the ELF file is truncated");
  TRY(CheckHeader(image.header_, why));

  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(fd, ELF_C_READ, nullptr), elf_end);
  size_t count = 0;
  const Elf64_Phdr* segments = elf64_getphdr(elf.get());
  if (segments == nullptr || elf_getphdrnum(elf.get(), &count) != 0 ||
      count != image.header_.e_phnum) {
    return Refuse(why, "the ELF file is truncated");
  }
  for (const Elf64_Phdr& segment : std::span(segments, count)) {
    TRY(image.Add(segment, static_cast<uint64_t>(status.st_size), why));
  }
  if (image.segments_.empty()) return Refuse(why, "the ELF file has nothing to load");
  std::stable_sort(image.segments_.begin(), image.segments_.end(),
                   [](const Elf64_Phdr& a, const Elf64_Phdr& b) { return a.p_vaddr < b.p_vaddr; });
  return image;
}

Result<> ElfImage::Add(const Elf64_Phdr& segment, uint64_t file_size, std::string& why) {
  if (segment.p_type == PT_GNU_STACK) executable_stack_ = (segment.p_flags & PF_X) != 0;
  if (segment.p_type != PT_LOAD && segment.p_type != PT_INTERP) return {};
  if (segment.p_filesz > 0 &&
      (segment.p_filesz > file_size || segment.p_offset > file_size - segment.p_filesz)) {
    return Refuse(why, "the ELF file is truncated");
  }
  if (segment.p_type == PT_INTERP) {
    std::string path(std::min<size_t>(segment.p_filesz, PATH_MAX), '\0');
    if (pread(source_.host_fd, path.data(), path.size(), static_cast<off_t>(segment.p_offset)) <
            2 ||
        path.back() != '\0') {
      return Refuse(why, "the name of its interpreter is malformed");
    }
    interpreter_ = path.substr(0, path.find('\0'));
    return {};
  }
  if (segment.p_filesz > segment.p_memsz || segment.p_memsz > vcpu::kUserTop ||
      segment.p_vaddr > vcpu::kUserTop - segment.p_memsz ||
      (segment.p_filesz > 0 && !IsPageAligned(segment.p_vaddr - segment.p_offset))) {
    return Refuse(why, "one of its ELF segments is malformed");
  }
  if (header_.e_phoff - segment.p_offset < segment.p_filesz) {
    program_headers_ = segment.p_vaddr + (header_.e_phoff - segment.p_offset);
  }
  if (segment.p_memsz > 0) segments_.push_back(segment);
  return {};
}

Result<> ElfImage::MapSegment(AddressSpace& space, const Elf64_Phdr& segment,
                              GuestAddr bias) const {
  const GuestAddr start = PageFloor(bias + segment.p_vaddr);
  const GuestAddr file_end = bias + segment.p_vaddr + segment.p_filesz;
  const GuestAddr end = bias + segment.p_vaddr + segment.p_memsz;
  MapRequest request = {.protection = ProtectionOf(segment), .flags = MAP_PRIVATE | MAP_FIXED};
  if (const GuestAddr zeros = segment.p_filesz > 0 ? PageCeil(file_end) : start; zeros < end) {
    request.address = zeros;
    request.size = end - zeros;
    TRY(space.Map(request));
  }
  if (segment.p_filesz == 0) return {};
  request.address = start;
  request.size = file_end - start;
  request.flags |= MAP_DENYWRITE;
  request.file = file_;
  request.source = source_;
  request.offset = PageFloor(segment.p_offset);
  TRY(space.Map(request));
  if (end > file_end && (segment.p_flags & PF_W) != 0) {
    static constexpr std::array<char, kPageSize> kZeros = {};
    TRY(space.WriteBytes(file_end, kZeros.data(), PageCeil(file_end) - file_end));
  }
  return {};
}

Result<GuestAddr> ElfImage::Map(AddressSpace& space, GuestAddr base) const {
  const Elf64_Phdr& first = segments_.front();
  const GuestAddr low = PageFloor(first.p_vaddr);
  GuestAddr high = 0;
  uint64_t alignment = kPageSize;
  for (const Elf64_Phdr& segment : segments_) {
    high = std::max(high, PageCeil(segment.p_vaddr + segment.p_memsz));
    if (std::has_single_bit(segment.p_align) && segment.p_align <= kMaxAlignment) {
      alignment = std::max(alignment, segment.p_align);
    }
  }
  GuestAddr bias = 0;
  if (header_.e_type == ET_DYN) {
    const uint64_t room = high - low + alignment - kPageSize;
    base = TRY(space.Map({.address = base, .size = room, .flags = MAP_PRIVATE | MAP_DENYWRITE}));
    TRY(space.Unmap(base, room));
    bias = (base - low + alignment - 1) & -alignment;
  }
  // As ld.so does, so that the pages of the whole image are looked for at once.
  TRY(space.Map({.address = bias + low,
                 .size = high - low,
                 .protection = PROT_READ,
                 .flags = MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE,
                 .file = file_,
                 .source = source_,
                 .offset = PageFloor(first.p_offset)}));
  GuestAddr mapped_end = low;
  for (const Elf64_Phdr& segment : segments_) {
    const GuestAddr start = PageFloor(segment.p_vaddr);
    if (start > mapped_end) TRY(space.Unmap(bias + mapped_end, start - mapped_end));
    TRY(MapSegment(space, segment, bias));
    mapped_end = std::max(mapped_end, PageCeil(segment.p_vaddr + segment.p_memsz));
  }
  return bias;
}

}  // namespace kvmsbx
