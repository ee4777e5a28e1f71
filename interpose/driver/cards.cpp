#include "interpose/driver/cards.hpp"

#include <fstream>

#include "interpose/callers.hpp"
#include "rewrite/hash.hpp"
#include "shim/util/files.hpp"
#include "shim/util/output_of.hpp"

namespace cmpshim::driver {
namespace {

/// A rig's driver can take many seconds to start a card.
constexpr double kLongestSelfTest = 120;

/// As CUDA_VISIBLE_DEVICES takes it.
std::string uuid_of(const Api& api, CUdevice device) {
  CUuuid uuid{};
  api.check(api.cuDeviceGetUuid(&uuid, device));
  std::string text = "GPU";
  for (int byte = 0; byte < 16; ++byte) {
    const bool begins_group = byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0);
    text += fmt::format("{}{:02x}", begins_group ? "-" : "", static_cast<unsigned char>(uuid.bytes[byte]));
  }
  return text;
}

SelfTest run_self_test(const std::string& uuid, std::string_view assumed_card) {
  const std::filesystem::path command = std::filesystem::path(own_file()).replace_filename("cmpshim");
  try {
    const std::optional<std::string> answer = output_of(
        {command, "self-test", "--json"},
        {{"CUDA_VISIBLE_DEVICES", uuid}, {"CMPSHIM_ASSUME_CARD", std::string(assumed_card)}}, kLongestSelfTest);
    return answer ? SelfTest::parse(*answer) : SelfTest{SelfTest::Result::failed, {}, "it did not end"};
  } catch (const std::system_error& error) {
    return {.cause = error.what()};
  }
}

}  // namespace

SelfTest self_test_of(const Api& api, const Config& config, CUdevice device, Repeat repeat) {
  // No CMP card has the chip that serves for development.
  const int architecture = api.architecture(device);
  if (!rewrite::is_known_architecture(architecture) || (architecture == 90 && !config.assume_card))
    return {SelfTest::Result::not_needed};

  const std::string uuid = uuid_of(api, device);
  const std::string_view assumed_card = config.assume_card ? name_of(*config.assume_card) : "none";
  // A card may be throttled on one boot, and unlocked on the next.
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  const std::string conditions = fmt::format("{} {} {}\n", rewrite::kRevision, api.version(), boot);
  const std::filesystem::path file = config.cache_dir / "self-tests" / fmt::format("{}-{}", uuid, assumed_card);
  if (const SharedBytes kept = config.cache_dir.empty() || repeat == Repeat::yes ? nullptr : map_private_file(file);
      kept != nullptr && kept->starts_with(conditions)) {
    SelfTest found = SelfTest::parse(kept->substr(conditions.size()));
    if (found.result != SelfTest::Result::not_run) return found;
  }
  SelfTest found = run_self_test(uuid, assumed_card);
  try {
    if (!config.cache_dir.empty() && found.result != SelfTest::Result::not_run)
      replace_private_file(file, {conditions, found.json(), "\n"});
  } catch (const FileError&) {  // NOLINT(bugprone-empty-catch): the cache of kernels warns of that folder
  }
  return found;
}

std::vector<Cards::Card> Cards::in_use(bool all) {
  CUdevice first = 0;
  int count = 1;
  if ((all ? api_.cuDeviceGetCount(&count) : api_.cuCtxGetDevice(&first)) != CUDA_SUCCESS) return {};
  std::vector<Card> cards;
  const std::lock_guard lock(mutex_);
  for (CUdevice device = first; device < first + count; ++device) {
    if (!known_.contains(device)) known_.emplace(device, examine(device));
    cards.push_back(known_.at(device));
  }
  return cards;
}

Cards::Card Cards::examine(CUdevice device) {
  const SelfTest found = self_test_of(api_, config_, device);
  if (found.stands_in_the_way()) {
    log_.warn(fmt::format("no kernel is rewritten for GPU {}, as its self-test {}: {}. `cmpshim doctor` repeats it",
                          device, found.result == SelfTest::Result::failed ? "failed" : "could not run", found.cause));
  }
  const bool has_passed = found.result == SelfTest::Result::passed;
  return {
      {api_.architecture(device), has_passed ? replacements_for(found.throttled, config_.precision) : Replacements()},
      found.stands_in_the_way()};
}

}  // namespace cmpshim::driver
