// An x86-64 ELF program or interpreter: checked, and ready to be mapped.
#pragma once

#include <elf.h>

#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/linux/memory/mapping.h"

namespace kvmsbx {

class AddressSpace;

class ElfImage {
 public:
  // On ENOEXEC, `why` says what is wrong with the file.
  static Result<ElfImage> Read(std::shared_ptr<File> file, std::string& why);

  const Elf64_Ehdr& header() const { return header_; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  // Empty for a static program.
  const std::string& interpreter() const { return interpreter_; }
  bool wants_executable_stack() const { return executable_stack_; }
  // Where the program headers are, before the bias.
  GuestAddr program_headers() const { return program_headers_; }

  // Maps a position-independent image at `base`, or with zero wherever it fits. Returns the bias
  // that its addresses have.
  Result<GuestAddr> Map(AddressSpace& space, GuestAddr base) const;

 private:
  Result<> Add(const Elf64_Phdr& segment, uint64_t file_size, std::string& why);
  Result<> MapSegment(AddressSpace& space, const Elf64_Phdr& segment, GuestAddr bias) const;

  std::shared_ptr<File> file_;
  MapSource source_;
  Elf64_Ehdr header_ = {};
  std::vector<Elf64_Phdr> segments_;  // PT_LOAD only.
  std::string interpreter_;
  GuestAddr program_headers_ = 0;
  bool executable_stack_ = false;
};

}  // namespace kvmsbx
