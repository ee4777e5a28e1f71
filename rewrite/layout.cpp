#include "rewrite/layout.hpp"

#include "rewrite/encode.hpp"

namespace cmpshim::rewrite {

void link(Layout& layout, const Kernel& kernel, const Flow& flow, std::uint64_t unit) {
  while ((layout.code.size() - kernel.size()) * kInstructionSize % unit != 0) layout.code.push_back(nop());
  layout.places.push_back(static_cast<Place>(layout.code.size()));
  for (const auto& [from, to] : flow.relative) {
    set_distance(layout.code[layout.places[from]], kernel.architecture,
                 std::int64_t{layout.offset_of(to)} - layout.offset_of(from) - kInstructionSize);
  }
  for (const auto& [move, to] : flow.return_addresses)
    layout.code[layout.places[move]].set(kWide, layout.offset_of(to));
}

}  // namespace cmpshim::rewrite
