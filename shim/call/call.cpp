#include "shim/call/call.hpp"

#include <cmath>
#include <numbers>

#define TRAITS(name, OpCall, folder) OpCall::kTraits,
#define OWN_OP(name, ...) op = Op::name,
#define OP_ABOVE(...) op,
#define FIRST_PART(...) part = 0,
#define NEXT_PART(...) ++part,

// The value of `c.member`, where the call's struct has that.
#define IF_IT_HAS(member, otherwise)                           \
  std::visit(                                                  \
      [&](auto& c) {                                           \
        if constexpr (requires { c.member; }) return c.member; \
        return otherwise;                                      \
      },                                                       \
      call)

namespace cmpshim {
namespace {

std::string text_of_fields(const Call& call, bool is_key) {
  const CallInfo info = info_of(call);
  std::string text = std::string(name_of(info.op)).append(" ").append(name_of(info.input));
  KeyWriter writer(text, is_key);
  std::visit(
      [&](const auto& c) {
        if constexpr (requires { c.write_problem(writer); }) {
          if (!is_key) return c.write_problem(writer);
        }
        c.write_key(writer);
      },
      call);
  return text;
}

}  // namespace

Op op_of_kind(std::size_t kind) {
  static constexpr auto kOps = [] {
    Op op{};
    return std::array{CMPSHIM_OPERATIONS(OWN_OP, OP_ABOVE)};
  }();
  return kOps[kind];
}

int part_of_kind(std::size_t kind) {
  static constexpr auto kParts = [] {
    int part = 0;
    return std::array{CMPSHIM_OPERATIONS(FIRST_PART, NEXT_PART)};
  }();
  return kParts[kind];
}

const OpTraits& op_traits(Op op) {
  static constexpr std::array kTraits{CMPSHIM_OPERATIONS(TRAITS, CMPSHIM_NOTHING)};
  return kTraits[index_of(op)];
}

CallInfo info_of(const Call& call) {
  CallInfo info = std::visit([](const auto& c) { return c.info(); }, call);
  info.op = op_of_kind(call.index());
  info.part = part_of_kind(call.index());
  return info;
}

/// Flattened, so that the writer's branches for text fall away.
[[gnu::flatten]] ProblemKey key_of(const Call& call) {
  ProblemKey key;
  std::visit(
      [&](const auto& c) {
        KeyWriter writer(key);
        writer.choice("", call.index(), "");
        writer.choice("", c.info().input);
        c.write_key(writer);
      },
      call);
  return key;
}

std::string key_text(const Call& call) { return text_of_fields(call, true); }
std::string describe(const Call& call) { return text_of_fields(call, false); }

Work vendor_work(const Call& call, const Rates& rates) {
  return std::visit([&](const auto& c) { return c.vendor_work(rates); }, call);
}

std::optional<Call> half_of(Call call) { return IF_IT_HAS(halve(), false) ? std::optional(call) : std::nullopt; }

std::optional<Call> with_vendor_math(Call call, VendorMath math) {
  return IF_IT_HAS(use_vendor_math(math), false) ? std::optional(call) : std::nullopt;
}

bool is_repeatable(const Call& call) { return IF_IT_HAS(is_repeatable(), true); }
double finished(const Call& call, double sum) { return IF_IT_HAS(finish(sum), sum); }
double least_vendor_share(const Call& call) { return IF_IT_HAS(least_vendor_share(), 1.0); }

double activated(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::max0) return x > 0 ? x : 0;
  if (activation == Activation::none) return x;
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

}  // namespace cmpshim
