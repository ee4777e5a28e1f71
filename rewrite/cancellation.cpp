// Rounding the product of a * b + c does harm where the code means a * b to cancel c: in the remainder of a division,
// a step of Newton's method, the reduction of an argument, or the error of a product. In each of those, one operand was
// computed from another, so an FFMA whose operands are related stays fused unless it is known to be harmless.
#include "rewrite/cancellation.hpp"

#include <algorithm>
#include <span>

#include "rewrite/reductions.hpp"

namespace cmpshim::rewrite {
namespace {

using Origin = Value::Origin;
using Trail = std::span<const ValueId>;

/// Steps from a value to one that it was computed from. CUDA's math library needs about half as many.
constexpr int kLongestTrail = 12;

/// Finds whether one value was computed from another.
class Ancestry {
 public:
  explicit Ancestry(const std::vector<Value>& values) : values_(values), marks_(values.size()) {}

  /// By more than sums, since a sum is not in proportion to one of its terms. Numbers are nobody's ancestors.
  bool is_derived(ValueId value, ValueId from) {
    ++search_;
    earliest_ = from;
    mark_goal(from, kLongestTrail);
    return leads_to_goal(value, false, kLongestTrail);
  }

 private:
  struct Visit {
    std::uint32_t search = 0;
    int steps_left = 0;
  };

  struct Mark {
    std::uint32_t goal_of = 0;
    std::array<Visit, 2> visits;  ///< by sums alone, and otherwise
  };

  void mark_goal(ValueId id, int steps_left) {
    if (id == kNoValue || values_[id].origin == Origin::number || marks_[id].goal_of == search_) return;
    marks_[id].goal_of = search_;
    earliest_ = std::min(earliest_, id);
    if (values_[id].origin != Origin::either || steps_left == 0) return;
    for (const ValueId source : values_[id].sources) mark_goal(source, steps_left - 1);
  }

  bool leads_to_goal(ValueId id, bool has_scaled, int steps_left) {
    if (id < earliest_) return false;
    if (has_scaled && marks_[id].goal_of == search_) return true;
    Visit& visit = marks_[id].visits[has_scaled ? 1 : 0];
    if (steps_left == 0 || (visit.search == search_ && visit.steps_left >= steps_left)) return false;
    visit = {search_, steps_left};
    const Origin origin = values_[id].origin;
    const auto& sources = values_[id].sources;
    for (std::size_t s = 0; s < sources.size(); ++s) {
      const bool adds = origin == Origin::sum || origin == Origin::either || (origin == Origin::fused && s == 2);
      if (leads_to_goal(sources[s], has_scaled || !adds, steps_left - 1)) return true;
    }
    return false;
  }

  const std::vector<Value>& values_;
  std::vector<Mark> marks_;
  std::uint32_t search_ = 0;
  ValueId earliest_ = 0;  ///< of the goals. No value before it leads to one
};

class CancellationFinder {
 public:
  CancellationFinder(const Kernel& kernel, const std::vector<Value>& values)
      : kernel_(kernel), values_(values), ancestry_(values), roles_(values.size()) {}

  Splits find_splits() && {
    Splits splits(kernel_.size(), kKept);
    for (const Value& value : values_) {
      if (value.origin == Origin::fused && is_error_of_product(value)) roles_[value.sources[2]] = Role::compensated;
    }
    for (ValueId id = 0; id < values_.size(); ++id) {
      const Value& value = values_[id];
      if (value.origin == Origin::product && has_source_in(value, Role::newton)) roles_[id] = Role::newton;
      if (value.origin != Origin::fused) continue;
      roles_[id] = role_of(id);
      if (roles_[id] == Role::plain || keeps_its_bits(value)) splits[value.place] = kWhole;
    }
    return splits;
  }

 private:
  enum class Role : std::uint8_t {
    plain,
    fused,        ///< it needs its single rounding
    newton,       ///< so does all that uses it: it is on the way from a reciprocal's error to its correction
    compensated,  ///< a product whose rounding error is computed, so that a sum with it is meant to be exact
  };

  [[nodiscard]] bool is_number(ValueId id) const { return values_[id].origin == Origin::number; }
  [[nodiscard]] bool is_zero(ValueId id) const { return is_number(id) && (values_[id].bits & ~kSignBit) == 0; }

  [[nodiscard]] bool has_source_in(const Value& value, Role role) const {
    return std::ranges::any_of(value.sources, [&](ValueId source) { return roles_[source] == role; });
  }

  Role role_of(ValueId id) {
    const auto [a, b, c] = values_[id].sources;
    if (has_source_in(values_[id], Role::newton))
      return is_number(c) || roles_[c] == Role::newton ? Role::newton : Role::fused;
    const Instruction& ffma = kernel_.code[values_[id].place];
    if (ffma[kZeroTimesAny] != 0) return Role::fused;
    if (ffma[kRounding] != 0) return takes_floor(ffma, c) ? Role::plain : Role::fused;
    if (roles_[c] == Role::compensated || is_large_multiple(c, a) || is_large_multiple(c, b)) return Role::fused;
    if (is_zero(c) || is_rough(a) || is_rough(b) || is_argument_of_exp(id)) return Role::plain;
    if (is_constant(c) && (inverts(a, b) || inverts(b, a))) return Role::newton;
    return may_cancel(ffma, values_[id]) ? Role::fused : Role::plain;
  }

  bool may_cancel(const Instruction& ffma, const Value& value) {
    const auto [a, b, c] = value.sources;
    const bool subtracts = ffma.a().negated || ffma.b().negated || ffma.c().negated;
    const auto is_hidden = [&](ValueId id) { return values_[id].origin == Origin::hidden; };
    if (subtracts && (c == a || c == b || std::ranges::any_of(value.sources, is_hidden))) return true;
    if (is_number(c)) {
      // A division by a number begins with the error of its reciprocal. And 1 - x * x is common.
      return (is_constant(a) && is_constant(b)) || (a == b && (subtracts || (values_[c].bits & kSignBit) != 0)) ||
             divides(a, b) || divides(b, a);
    }
    if (ancestry_.is_derived(a, c) || ancestry_.is_derived(b, c)) return true;
    return (is_number(a) || ancestry_.is_derived(c, a)) && (is_number(b) || ancestry_.is_derived(c, b));
  }

  /// It halves something and adds a half. The product is exact, or too small to move the sum.
  [[nodiscard]] bool keeps_its_bits(const Value& fused) const {
    constexpr std::uint32_t kHalf = 0x3f000000;
    const auto is_half = [&](ValueId id) { return is_number(id) && (values_[id].bits & ~kSignBit) == kHalf; };
    const auto [a, b, c] = fused.sources;
    const Instruction& ffma = kernel_.code[fused.place];
    return (is_half(a) || is_half(b)) && is_half(c) && ffma[kRounding] == 0 && ffma[kZeroTimesAny] == 0;
  }

  [[nodiscard]] bool is_error_of_product(const Value& fused) const {
    const auto [a, b, c] = fused.sources;
    const auto& factors = values_[c].sources;
    const std::array own{unscaled(a), unscaled(b)}, theirs{unscaled(factors[0]), unscaled(factors[1])};
    return values_[c].origin == Origin::product && std::ranges::is_permutation(own, theirs);
  }

  /// As in (2^23 + q) * s - 2^23 * s, which converts q and scales it. A factor that is no number may be that large.
  [[nodiscard]] bool is_large_multiple(ValueId addend, ValueId factor) const {
    constexpr std::uint32_t kLarge = 0x43800000;  // 256
    const Value& value = values_[addend];
    const auto [first, second, unused] = value.sources;
    if (is_number(factor) || (first != factor && second != factor)) return false;
    if (value.origin == Origin::either) return (value.bits & ~kSignBit) >= kLarge;
    const ValueId other = first == factor ? second : first;
    return value.origin == Origin::product && other != factor &&
           (!is_number(other) || (values_[other].bits & ~kSignBit) >= kLarge);
  }

  /// Whether `quotient` was computed from a reciprocal, and that from `divisor`.
  bool divides(ValueId divisor, ValueId quotient) {
    return any_reciprocal_behind(
        quotient, [&](ValueId reciprocal) { return ancestry_.is_derived(reciprocal, divisor); },
        [&](ValueId id, std::size_t s, Trail seen) {
          const ValueId source = values_[id].sources[s];
          return source > divisor && std::ranges::count(seen, source) == 0;
        });
  }

  /// It adds 2^23 or so, rounding down. The floor of a product that was rounded down is that of the product.
  [[nodiscard]] bool takes_floor(const Instruction& ffma, ValueId addend) const {
    constexpr std::uint64_t kDown = 1;
    return ffma[kRounding] == kDown && !ffma.c().negated && is_number(addend) && values_[addend].bits >> 23 == 127 + 23;
  }

  /// It was rounded, and nothing else uses it. So nothing makes up for its error, and one more of that size is
  /// harmless.
  [[nodiscard]] bool is_rough(ValueId id) const {
    const Value& value = values_[id];
    return value.uses == 1 && roles_[id] == Role::plain &&
           (value.origin == Origin::product || value.origin == Origin::fused);
  }

  /// expf's x * log2(e) - n, with its factor in two parts. Even a plain split moves the result by at most 2.8e-6.
  [[nodiscard]] bool is_argument_of_exp(ValueId id) const {
    for (const std::uint32_t factor : {kLog2EHigh, kLog2ELow}) {
      const Value& value = values_[id];
      const auto is_factor = [&](ValueId source) {
        return is_number(source) && (values_[source].bits & ~kSignBit) == factor;
      };
      if (value.origin == Origin::fused && value.uses == 1 && std::ranges::any_of(value.sources, is_factor))
        id = value.last_user;
    }
    return values_[id].origin == Origin::exponential;
  }

  /// What it was before a loop carried it along, or a power of two scaled it.
  [[nodiscard]] ValueId unscaled(ValueId id) const {
    for (int steps = 0;
         steps < kLongestTrail && values_[id].origin == Origin::either && values_[id].sources[1] == kNoValue; ++steps)
      id = values_[id].sources[0];
    return id;
  }

  [[nodiscard]] bool is_constant(ValueId id) const { return is_number(unscaled(id)); }

  /// Whether `inverse` is a multiple of an approximate reciprocal, and `other` is its argument or another multiple.
  bool inverts(ValueId inverse, ValueId other) {
    return any_reciprocal_in(inverse, [&](ValueId reciprocal) {
      return ancestry_.is_derived(reciprocal, other) ||
             any_reciprocal_in(other, [&](ValueId r) { return r == reciprocal; });
    });
  }

  template <class Test>
  bool any_reciprocal_in(ValueId multiple, const Test& test) const {
    return any_reciprocal_behind(multiple, test, [&](ValueId id, std::size_t s, Trail /*seen*/) {
      const Value& value = values_[id];
      const bool is_fused = value.origin == Origin::fused;
      const bool is_corrected = is_fused && roles_[id] == Role::fused;
      const bool scales = value.origin == Origin::either || value.origin == Origin::product ||
                          value.origin == Origin::other || (is_fused && is_zero(value.sources[2]));
      return value.sources[s] != kNoValue && (scales || (is_corrected && s == 2));
    });
  }

  /// Goes back from `start`, nearest first, to the sources that `follows(value, index of the source, those met)`
  /// allows.
  template <class Test, class Follows>
  bool any_reciprocal_behind(ValueId start, const Test& test, const Follows& follows) const {
    std::array<ValueId, 4 * kLongestTrail> pending{start};
    for (std::size_t next = 0, count = 1; next < count; ++next) {
      const Value& value = values_[pending[next]];
      if (value.origin == Origin::reciprocal && test(pending[next])) return true;
      for (std::size_t s = 0; s < value.sources.size() && count < pending.size(); ++s) {
        if (follows(pending[next], s, Trail(pending.data(), count))) pending[count++] = value.sources[s];
      }
    }
    return false;
  }

  const Kernel& kernel_;
  const std::vector<Value>& values_;
  Ancestry ancestry_;
  std::vector<Role> roles_;
};

}  // namespace

Splits find_splits(const Kernel& kernel, const std::vector<Value>& values) {
  Splits splits = CancellationFinder(kernel, values).find_splits();
  split_reductions(kernel, values, splits);
  return splits;
}

}  // namespace cmpshim::rewrite
