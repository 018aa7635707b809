// From what a caller asks to run to what the monitor is told to start.
#pragma once

#include <optional>

#include "base/status.h"
#include "policy/file_rules.h"
#include "proto/monitor.pb.h"

namespace kvmsbx {

absl::Status CheckProcessSpec(const v1::ProcessSpec& spec);

// The user that the first process runs as.
v1::User FirstUser(const v1::ProcessSpec& spec);

// Whether no rule says anything about `path`.
bool IsVacant(const FileRules::Map& view, absl::string_view path);
// A rule that shows the first program's own file, if `view` neither has it nor hides it on purpose.
std::optional<FileRule> MissingProgram(const v1::ProcessSpec& spec, const FileRules::Map& view);
// A rule for just the host file that `view` shows as the first program.
std::optional<FileRule> ShownProgram(const v1::ProcessSpec& spec, const FileRules::Map& view);

// Whether the first process starts at home for want of the caller's directory.
bool LacksCallersDirectory(const v1::ProcessSpec& spec, const FileRules::Map& view);

internal::Spawn FirstSpawn(const v1::ProcessSpec& spec, const FileRules::Map& view);
internal::Spawn ExecSpawn(const v1::ProcessSpec& spec, const internal::Spawn& first);

}  // namespace kvmsbx
