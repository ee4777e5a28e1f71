#include "tests/support/problems/problem.hpp"

#include <gtest/gtest.h>

#include "shim/dispatch/verify.hpp"
#include "tests/support/launch.hpp"

namespace cmpshim::test {

bool takes(const Candidate& kernel, const Call& call) {
  return kernel.is_ours() && kernel.is_for(info_of(call)) && kernel.supports(call) &&
         !scratch_sizes(kernel, call).empty();
}

std::optional<Problem> problem_for(const Candidate& kernel, Draw& draw, const Wanted& wanted) {
#define DRAW(name, ...) &draw_##name,
  constexpr std::array kDraws{CMPSHIM_OPERATIONS(DRAW, DRAW)};
#undef DRAW
  std::size_t kind = 0;
  while (op_of_kind(kind) != kernel.op || part_of_kind(kind) != kernel.part) ++kind;
  const Wanted fits = [&](const Call& call) { return takes(kernel, call) && (!wanted || wanted(call)); };
  for (int tries = 0; tries < 20'000; ++tries) {
    // Alignment can change the answer, so it is asked again with the buffers.
    if (auto problem = kDraws[kind](draw, kernel.dtype, fits); problem && fits(problem->call)) return problem;
  }
  return std::nullopt;
}

Problem bounded_problem(std::string_view operation, const Call& call, const std::shared_ptr<Tensor>& output,
                        Values values, Values allowed, bool typical, std::any inputs) {
  const DType type = info_of(call).output;
  const auto judge = [=, values = std::move(values), allowed = std::move(allowed)](const Candidate& kernel) {
    const Values out = output->read();
    if (typical && out.size() >= 1024) {
      EXPECT_LE(relative_error(out, values, type), typical_bound(kernel.precision, type));
    }
    return expect_within(out, values, allowed, type);
  };
  return {operation, call, [=] { output->reset(); }, judge, std::move(inputs)};
}

Bounds bounds_of(const Candidate& kernel, const Call& call) {
  return {kernel.typical_factor * typical_bound(kernel.precision, kernel.dtype), kernel.error_factor(call)};
}

Check check_for(Theme theme, std::int64_t outputs, Activation activation) {
  if (theme == Theme::integers && activation != Activation::gelu) return Check::exact;
  // An activation can leave only the few outputs that have nearly cancelled.
  return theme == Theme::ordinary && outputs >= 1024 && activation == Activation::none ? Check::typical
                                                                                       : Check::worst_case;
}

}  // namespace cmpshim::test
