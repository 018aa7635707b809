#include "daemon/linux/memory/guest_memory.h"

#include <algorithm>

namespace kvmsbx {

void PinnedBytes::Unpin::operator()(GuestMemory* memory) const { memory->Unpin(); }

Result<std::string> GuestMemory::ReadString(GuestPtr<char> from, size_t max_size) {
  std::string text;
  while (text.size() < max_size) {
    const GuestAddr next = from.address() + text.size();
    char piece[256];
    const size_t size =
        std::min({sizeof piece, kPageSize - next % kPageSize, max_size - text.size()});
    TRY(ReadBytes(next, piece, size));
    const std::string_view view(piece, size);
    const size_t end = view.find('\0');
    text += view.substr(0, end);
    if (end != std::string_view::npos) return text;
  }
  return Errno{ENAMETOOLONG};
}

}  // namespace kvmsbx
