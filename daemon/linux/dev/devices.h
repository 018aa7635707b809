// The directories /dev and /dev/pts.
#pragma once

#include <memory>

namespace kvmsbx {

class Listing;
class PtyTable;

inline constexpr int kEntropyBits = 256;

void ListDevices(Listing& out, const std::shared_ptr<PtyTable>& ptys);
void ListPtys(Listing& out, const std::shared_ptr<PtyTable>& ptys);

}  // namespace kvmsbx
