// A kernel's code, with all that the rest of its cubin says about places in it. A place is an instruction's index.
#pragma once

#include "rewrite/decode.hpp"

namespace cmpshim::rewrite {

using Place = std::uint32_t;

/// A word of the cubin that holds the offset of a place, less that of `base`.
struct Reference {
  std::uint64_t offset_in_file;
  Place place;
  Place base = 0;
};

struct JumpTable {
  Place branch;
  std::vector<Place> targets;
};

struct Kernel {
  int architecture = 0;
  std::vector<Instruction> code;
  std::vector<Access> accesses;  ///< one for each instruction

  int registers = 0;                           ///< as the cubin counts them
  int most_registers = 255;                    ///< that its author allows
  std::uint64_t most_threads = 0;              ///< in a block, if its author says
  std::vector<std::uint64_t> register_counts;  ///< the words of the cubin that hold the first

  std::vector<Reference> references;
  std::vector<JumpTable> jump_tables;
  std::vector<Place> functions;     ///< where its subroutines begin
  std::vector<Place> relocated;     ///< instructions that the driver completes
  std::vector<Place> system_calls;  ///< such as that of printf

  [[nodiscard]] Place size() const { return static_cast<Place>(code.size()); }
};

}  // namespace cmpshim::rewrite
