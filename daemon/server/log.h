// The daemon's log, on stderr. Each message is one line, whatever text it quotes.
#pragma once

#include <absl/strings/string_view.h>

namespace kvmsbx {

void LogInfo(absl::string_view message);
void LogWarning(absl::string_view message);

}  // namespace kvmsbx
