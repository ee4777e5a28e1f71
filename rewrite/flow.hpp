// A kernel's control-flow graph.
#pragma once

#include <optional>

#include "rewrite/kernel.hpp"

namespace cmpshim::rewrite {

struct Block {
  Place begin = 0, end = 0;
  std::vector<std::size_t> next;        ///< within its function: a call is followed by what comes after it
  std::optional<std::size_t> callee{};  ///< the subroutine that it ends by calling
};

struct Subroutine {
  std::size_t entry;
  std::vector<std::size_t> blocks;  ///< in reverse postorder, so that only a loop leads backwards
  std::vector<std::size_t> callers;
};

struct Flow {
  std::vector<Block> blocks;            ///< in the code's order
  std::vector<Subroutine> subroutines;  ///< the first is the kernel's own body

  /// For each block, those that can run next. A call leads to its subroutine, and a return to after each call.
  std::vector<std::vector<std::size_t>> successors;

  /// The instructions that hold another's place, and that place.
  std::vector<std::pair<Place, Place>> relative, return_addresses;

  /// These must stay as they are, with nothing put between them.
  std::vector<bool> is_fixed;
};

/// Throws NotUnderstood unless it finds every way in which control can pass.
Flow trace_flow(const Kernel& kernel);

/// Makes a branch, or another of `Flow::relative`, lead so many bytes past the instruction that follows it.
void set_distance(Instruction& instruction, int architecture, std::int64_t bytes);

}  // namespace cmpshim::rewrite
