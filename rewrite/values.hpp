// Where each value in a kernel comes from, as far as registers show it. Memory ends the trail.
#pragma once

#include "rewrite/registers.hpp"

namespace cmpshim::rewrite {

/// An index into the list of values. A value comes after its sources, and a copy or a change of sign is the same value.
using ValueId = std::uint32_t;

inline constexpr ValueId kNoValue = 0;

struct Value {
  enum class Origin : std::uint8_t {
    input,        ///< from memory or a parameter
    hidden,       ///< spilled, or passed into or out of a subroutine: it may be related to anything
    number,       ///< written in the code
    either,       ///< one of its sources, perhaps scaled by a power of two or with bits masked
    sum,          ///< FADD, or a shuffle, which usually brings another term of a sum
    product,      ///< FMUL
    fused,        ///< FFMA: two factors and the addend
    reciprocal,   ///< approximate, of a value or of its root
    exponential,  ///< approximate, to the base 2
    function,     ///< a conversion, a rounding, another approximation, or fp16 arithmetic
    other,        ///< integer arithmetic
    comparison,   ///< of a value with a number; no register holds it
  };

  Origin origin = Origin::input;
  std::array<ValueId, 3> sources{};
  std::uint32_t bits = 0;  ///< of a number, or of the power of two that scales it
  Place place = 0;         ///< of the instruction that computes it
  std::uint32_t uses = 0;
  ValueId last_user = kNoValue;
};

/// In a loop, each register holds a value of its own, whose source is what it held on entry.
std::vector<Value> trace_values(const Kernel& kernel, const Flow& flow, const RegisterUse& registers);

}  // namespace cmpshim::rewrite
