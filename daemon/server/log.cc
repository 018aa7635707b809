#include "daemon/server/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "policy/mistake.h"

namespace kvmsbx {
namespace {

void Log(spdlog::level::level_enum level, absl::string_view message) {
  static auto* logger =
      new spdlog::logger("kvmsbxd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->log(level, spdlog::string_view_t(Printable(message)));
}

}  // namespace

void LogInfo(absl::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(absl::string_view message) { Log(spdlog::level::warn, message); }

}  // namespace kvmsbx
