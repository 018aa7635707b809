#include "daemon/server/policy_store.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "base/files.h"

namespace kvmsbx {
namespace {

constexpr absl::string_view kHeader = "kvmsbx stored policy, format 1\n";
constexpr size_t kMaxFileBytes = 32 << 20;

absl::StatusOr<std::vector<std::string>> ListIfPresent(const std::string& directory) {
  auto names = ListDirectory(directory);
  if (absl::IsNotFound(names.status())) return std::vector<std::string>();
  return names;
}

absl::Status NoSuchPolicy(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("there is no policy named '", name, "'"));
}

void RemoveFlatDirectory(const std::string& path) {
  for (const std::string& file : ListDirectory(path).value_or(std::vector<std::string>())) {
    unlink(absl::StrCat(path, "/", file).c_str());
  }
  rmdir(path.c_str());
}

}  // namespace

absl::StatusOr<std::vector<std::string>> PolicyStore::Names() const {
  std::vector<std::string> names = TRY_STATUS(ListIfPresent(directory_));
  std::erase_if(names, [](const std::string& name) { return name[0] == '.'; });
  return names;
}

absl::StatusOr<std::vector<uint64_t>> PolicyStore::Generations(const std::string& name) const {
  std::vector<uint64_t> generations;
  for (const std::string& file : TRY_STATUS(ListIfPresent(absl::StrCat(directory_, "/", name)))) {
    if (uint64_t number; absl::SimpleAtoi(file, &number)) generations.push_back(number);
  }
  std::sort(generations.begin(), generations.end());
  return generations;
}

absl::StatusOr<internal::StoredPolicy> PolicyStore::Get(const std::string& name,
                                                        uint64_t generation) const {
  const std::vector<uint64_t> generations = TRY_STATUS(Generations(name));
  if (generations.empty()) return NoSuchPolicy(name);
  if (generation == 0) generation = generations.back();
  if (!std::binary_search(generations.begin(), generations.end(), generation)) {
    return absl::NotFoundError(absl::StrCat("'", name, "' has generations ", generations.front(),
                                            " to ", generations.back(), ", not ", generation));
  }
  const std::string path = absl::StrCat(directory_, "/", name, "/", generation);
  const std::string file = TRY_STATUS(ReadFile(path, kMaxFileBytes));
  absl::string_view body = file;
  internal::StoredPolicy policy;
  if (!absl::ConsumePrefix(&body, kHeader) ||
      !policy.ParseFromArray(body.data(), static_cast<int>(body.size())) ||
      policy.version().generation() != generation) {
    return absl::DataLossError(absl::StrCat(path, " is damaged, or from a later kvmsbx"));
  }
  return policy;
}

absl::Status PolicyStore::Put(const internal::StoredPolicy& policy) {
  const v1::PolicyVersion& version = policy.version();
  const std::vector<uint64_t> earlier = TRY_STATUS(Generations(version.name()));
  if (earlier.empty() && TRY_STATUS(Names()).size() >= kMaxPolicies) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there are ", kMaxPolicies, " policies already; remove some"));
  }
  const std::string folder = absl::StrCat(directory_, "/", version.name());
  RETURN_IF_ERROR(MakeDirectories(folder));
  const std::string path = absl::StrCat(folder, "/", version.generation());
  std::string draft = folder + "/.draft-XXXXXX";
  const UniqueFd fd(mkostemp(draft.data(), O_CLOEXEC));
  if (!fd.valid()) return ErrnoStatus(folder);
  {
    const absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
    if (!WriteAll(fd.get(), absl::StrCat(kHeader, policy.SerializeAsString())) ||
        fdatasync(fd.get()) != 0 || link(draft.c_str(), path.c_str()) != 0) {
      return ErrnoStatus(path);
    }
  }
  for (size_t i = 0; i + kKeptGenerations <= earlier.size(); ++i) {
    unlink(absl::StrCat(folder, "/", earlier[i]).c_str());
  }
  return SyncDirectory(folder);
}

absl::Status PolicyStore::Remove(const std::string& name) {
  // It goes in one step, or a crash could leave an older generation as the current one.
  const std::string bin = directory_ + "/.removed";
  RemoveFlatDirectory(bin);
  if (rename(absl::StrCat(directory_, "/", name).c_str(), bin.c_str()) != 0) {
    return errno == ENOENT ? NoSuchPolicy(name) : ErrnoStatus(bin);
  }
  RETURN_IF_ERROR(SyncDirectory(directory_));
  RemoveFlatDirectory(bin);
  return absl::OkStatus();
}

}  // namespace kvmsbx
