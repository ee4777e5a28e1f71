// Which registers an instruction reads and writes.
#pragma once

#include <array>

#include "rewrite/bytes.hpp"
#include "rewrite/instruction.hpp"

namespace cmpshim::rewrite {

/// Neighbouring registers.
struct Run {
  Register first = 0;
  std::uint8_t count = 0;

  template <class F>
  void for_each(F f) const {
    for (int reg = first; reg < first + count && reg < kZero; ++reg) f(static_cast<Register>(reg));
  }
};

struct Access {
  Run written;
  std::array<Run, 3> read;  ///< unless it is prompt, this may name more than it reads

  /// It reads its sources as it issues. Others may read them at any time before a later instruction waits for them.
  bool is_prompt = false;
  bool always_writes = true;  ///< else the old value may live on
  bool writes_uniform = false;

  template <class F>
  void for_each_read(F f) const {
    for (const Run& run : read) run.for_each(f);
  }
};

/// Throws NotUnderstood for an instruction that it does not know.
Access decode(const Instruction& instruction, int architecture);

}  // namespace cmpshim::rewrite
