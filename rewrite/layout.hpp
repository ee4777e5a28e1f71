// A kernel's new code, and where each of its old instructions has gone.
#pragma once

#include "rewrite/flow.hpp"

namespace cmpshim::rewrite {

struct Layout {
  std::vector<Instruction> code;
  std::vector<Place> places;  ///< of each old instruction, or the first that replaces it, and then of the end

  [[nodiscard]] std::uint32_t offset_of(Place old) const { return places[old] * kInstructionSize; }
};

/// Makes every branch and return address lead where it did, and pads the code so that it has grown by a multiple of
/// `unit` bytes.
void link(Layout& layout, const Kernel& kernel, const Flow& flow, std::uint64_t unit);

}  // namespace cmpshim::rewrite
