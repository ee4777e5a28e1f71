// What an owner should set in ComfyUI. docs/comfyui.md gives the reasons.
#pragma once

#include "cli/output.hpp"
#include "shim/hardware/device.hpp"

namespace cmpshim::cli {

/// All that may apply on this card.
std::vector<std::string> advice_for_card(const DeviceInfo& card, bool is_throttled);

/// Only what a run's report shows to apply.
std::vector<std::string> advice_for_run(const Json& report);

}  // namespace cmpshim::cli
