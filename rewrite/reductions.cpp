// A reduction subtracts n times a constant from x, in a step for each part of the constant. Where n is a whole number
// of few bits, short pieces of those parts have exact products with it. A program may reduce by the same constants with
// a larger n, so a reduction is known by its constants together with the limit that the library tests.
#include "rewrite/reductions.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace cmpshim::rewrite {
namespace {

struct Step {
  std::uint32_t factor;
  PieceBits piece_bits;
};

struct Reduction {
  std::optional<float> limit;  ///< of x or n. With none, only steps that are to be split anyway get pieces
  std::vector<Step> steps;
};

const std::vector<Reduction>& known_reductions() {
  // It is never destroyed, since a thread may load a module while another exits.
  static const auto& known = *new std::vector<Reduction>{
      {105615, {{0x3fc90fda, 7}, {0x33a22168, 7}, {0x27c234c5, kWhole}}},  // sinf, cosf, tanf: n has 17 bits
      {126, {{0x3f317218, 12}, {0x3102e308, kWhole}}},                     // sinhf, coshf
      {128, {{0x3f317200, kWhole}, {0x35bfbe8e, kWhole}}},                 // expm1f, whose first part is short
      // expf multiplies x itself, which has all 24 bits. One rounding of that would move the point where it overflows.
      {std::nullopt, {{kLog2EHigh, kPowersOfTwo}, {kLog2ELow, kWhole}}},
  };
  return known;
}

class ReductionFinder {
 public:
  ReductionFinder(const Kernel& kernel, const std::vector<Value>& values) : kernel_(kernel), values_(values) {
    for (const Value& value : values) {
      if (value.origin == Value::Origin::comparison) tested_.emplace(value.sources[0], values[value.sources[1]].bits);
    }
  }

  /// Of each step, if the reduction begins with this value.
  [[nodiscard]] std::vector<Place> places_of(const Reduction& reduction, ValueId id) const {
    std::vector<Place> places;
    for (const Step& step : reduction.steps) {
      if (!places.empty()) id = next_step(id);
      if (!multiplies_by(values_[id], step.factor)) return {};
      places.push_back(values_[id].place);
    }
    return places;
  }

  [[nodiscard]] bool is_limited(const Value& first, float limit) const {
    const auto is_tested = [&](ValueId id) { return tested_.contains({id, std::bit_cast<std::uint32_t>(limit)}); };
    const auto [n, unused, x] = first.sources;
    const bool is_clamped =
        values_[n].origin == Value::Origin::either && std::ranges::any_of(values_[n].sources, is_tested);
    return is_tested(x) || is_tested(n) || is_clamped;
  }

 private:
  /// What adds another multiple of the same factor to it.
  [[nodiscard]] ValueId next_step(ValueId step) const {
    for (ValueId id = step + 1; id <= values_[step].last_user; ++id) {
      if (values_[id].sources[2] == step && values_[id].sources[0] == values_[step].sources[0]) return id;
    }
    return kNoValue;
  }

  [[nodiscard]] bool multiplies_by(const Value& value, std::uint32_t factor) const {
    if (value.origin != Value::Origin::fused) return false;
    const Instruction& ffma = kernel_.code[value.place];
    return ffma.b().kind == Operand::Kind::number && (ffma.b().bits & ~kSignBit) == factor && ffma[kRounding] == 0 &&
           ffma[kSaturates] == 0 && ffma[kZeroTimesAny] == 0;
  }

  const Kernel& kernel_;
  const std::vector<Value>& values_;
  std::set<std::pair<ValueId, std::uint32_t>> tested_;  ///< values, and the numbers that they are compared with
};

}  // namespace

void split_reductions(const Kernel& kernel, const std::vector<Value>& values, Splits& splits) {
  const ReductionFinder finder(kernel, values);
  for (ValueId id = 0; id < values.size(); ++id) {
    const Value& first = values[id];
    if (first.origin != Value::Origin::fused || values[first.sources[1]].origin != Value::Origin::number) continue;
    for (const Reduction& reduction : known_reductions()) {
      const std::vector<Place> places = finder.places_of(reduction, id);
      for (std::size_t step = 0; step < places.size(); ++step) {
        if (reduction.limit ? finder.is_limited(first, *reduction.limit) : splits[places[step]] != kKept)
          splits[places[step]] = reduction.steps[step].piece_bits;
      }
    }
  }
}

}  // namespace cmpshim::rewrite
